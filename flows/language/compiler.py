"""From text to processes: runs every check, and gathers every problem."""

from __future__ import annotations

from typing import Any

from flows.exceptions import DefinitionError
from flows.language import header
from flows.language.context import Context
from flows.language.document import read_document
from flows.language.forms import Forms
from flows.language.graph import Process
from flows.language.outline import outline
from flows.language.problems import Location, Problems, tolerant
from flows.language.routing import Router
from flows.language.schema import FileKeys, ProcessKeys
from flows.language.sources import source_of
from flows.language.steps import build_step
from flows.language.text import normalised
from flows.language.validation import Checked, keys_of, validate


def compile_file(text: str, *, strict: bool) -> list[Process]:
    document = read_document(normalised(text))
    problems = Problems(document, strict)
    top = Location(problems)
    if document.data is None:
        top.refuse("the definition is empty. Start it with `processes:`.")
        raise DefinitionError(problems.found)
    for key_path, position in document.repeats:
        top.at(*key_path).refuse("it is given twice, and one would be lost. Keep one.", position)
    file = validate(FileKeys, document.data, top)
    forms = Forms(file.keys.forms, top.at("forms"), incomplete="forms" in file.faulty)
    processes: list[Process] = []
    lines: dict[str, int] = {}
    for index, data in enumerate(file.keys.processes or ()):
        process = validate(ProcessKeys, data, top.at("processes", index))
        if process.keys.name in lines:
            process.location.at("name").refuse(
                f"the process on line {lines[process.keys.name]} has this name. Rename one."
            )
        elif process.keys.name:
            lines[process.keys.name] = process.location.line
        if process.keys.steps:
            processes.append(_compile_process(process, index, forms))
    if not problems.found:
        forms.refuse_unused()
    if problems.found:
        raise DefinitionError(dict.fromkeys(problems.found))
    return processes


def _compile_process(process: Checked[ProcessKeys], index: int, forms: Forms) -> Process:
    keys, at, problems = process.keys, process.location.at, process.location.problems
    context = Context(drafts=outline(keys.steps, at("steps")), forms=forms)
    header.bind_vars(process, context)
    cleanup = header.cleanup_step(keys.abort_on, context, at("abortOn"))
    lost_cleanup = "abortOn" in process.faulty or bool(cleanup and cleanup not in context.drafts)
    router = Router(
        context.drafts, cleanup, doubtful=lost_cleanup or bool(process.faulty - keys_of(ProcessKeys).keys())
    )
    router.resolve()
    context.after_failure = router.after_failure()
    with problems.defects() as reasons:
        header.bind_record(process, context)
        abort_on = header.build_abort(keys.abort_on, cleanup, context, at("abortOn")) if keys.abort_on else None
        line = header.line_key(keys.one_at_a_time, context, at("oneAtATime")) if keys.one_at_a_time else None
    defect = " ".join(reasons) or None
    if keys.when_deleted:
        tolerant(context.need_live_record)(at("whenDeleted"))
    trigger = header.build_trigger(keys.trigger, context, at("trigger"), defect) if keys.trigger else None
    steps = {name: build_step(draft, context, defect) for name, draft in context.drafts.items()}
    used = {task.args.keys.form for task in context.tasks.values()} & forms.declared.keys()
    forms.used |= used
    form_indexes: list[Any] = sorted(forms.declared[name].location.key_path[-1] for name in used)
    return Process(
        name=keys.name,
        description=keys.description,
        source="" if problems.found else source_of(problems.document, index, form_indexes),
        record=context.record,
        trigger=trigger,
        abort_on=abort_on,
        refuses_delete=keys.when_deleted == "refuse",
        priority=keys.priority,
        one_at_a_time=line,
        vars=context.vars,
        steps=steps,
        defect=defect,
    )
