"""What `flows/worker/q2.py` relies on in django-q2 and multiprocessing."""

import inspect
import multiprocessing
from queue import Empty

import pytest
from django_q import cluster, worker
from django_q.queues import Queue


def source(function):
    return " ".join(inspect.getsource(function).split())


def test_a_process_keeps_its_target_and_args():
    process = multiprocessing.Process(target=print, args=(1, 2))
    assert (process._target, process._args) == (print, (1, 2))


def test_the_sentinel_is_a_process_whose_first_argument_is_the_stop_event():
    assert "target=Sentinel" in source(cluster.Cluster.start)
    assert "args=( self.stop_event," in source(cluster.Cluster.start)


def test_an_event_can_be_read_without_its_lock():
    event = multiprocessing.Event()
    assert event._flag._semlock._is_zero()
    event.set()
    assert not event._flag._semlock._is_zero()


def test_a_workers_arguments_are_its_queues_and_its_timer():
    assert list(inspect.signature(worker.worker).parameters)[:3] == ["task_queue", "result_queue", "timer"]
    assert "p.timer = args[2]" in source(cluster.Sentinel.spawn_process)


def test_a_worker_looks_up_its_queues_get_after_post_spawn_and_leaves_at_stop():
    text = source(worker.worker)
    assert text.index("post_spawn.send") < text.index('iter(task_queue.get, "STOP")')


def test_a_queue_can_be_polled_without_its_lock():
    queue = Queue()
    assert not queue._reader.poll(0)
    queue.put("task")
    with queue._rlock:
        assert queue._reader.poll(30)
        with pytest.raises(Empty):
            queue.get(block=False)
    assert queue.get(block=False) == "task"


def test_a_worker_reads_conf_after_each_task_to_decide_on_recycling():
    assert "if task_count == Conf.RECYCLE or rss_check(): timer.value = -2" in source(worker.worker)
    assert "if Conf.MAX_RSS:" in source(worker.rss_check)


def test_the_sentinel_replaces_a_living_worker_whose_timer_is_zero():
    assert "if not p.is_alive() or p.timer.value == 0: self.reincarnate(p)" in source(cluster.Sentinel.guard)
    text = source(cluster.Sentinel.reincarnate)
    assert text.index("self.spawn_worker()") < text.index("process.terminate()") < text.index("logger.critical(msg)")
    assert "int(process.timer.value) == -2" in text


def test_a_finalizer_runs_as_a_forked_process_ends(tmp_path):
    def run():
        multiprocessing.util.Finalize(None, (tmp_path / "ran").touch, exitpriority=100)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert (tmp_path / "ran").exists()
