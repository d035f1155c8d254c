// Usage: node worker.mjs URL USERNAME PASSWORD HANDLER. It does one task, and prints the errors that it met as JSON.
import { setTimeout as sleep } from "node:timers/promises";
import { BasicAuthInterceptor, Client, Variables } from "camunda-external-task-client-js";

const [baseUrl, username, password, handlerName] = process.argv.slice(2);
const OPTIMISTIC_LOCKING = 1;
const errors = [];
const remember = (error) => errors.push({ status: error.httpStatusCode, type: error.type, code: error.code });

const handlers = {
  async success(task, service) {
    await service.extendLock(task, 60000);
    const { items } = task.variables.get("given");
    await service.complete(task, new Variables().set("made", { count: items.length }).set("other", 2 ** 40));
  },

  failure: (task, service) => service.handleFailure(task, { errorMessage: "card declined" }),

  businessError: (task, service) => service.handleBpmnError(task, "declined", "No funds."),

  async lostLock(task, service) {
    await service.extendLock(task, 1);
    await sleep(20);
    const [again] = await client.engineService.fetchAndLock({
      maxTasks: 1,
      topics: [{ topicName: "charge", lockDuration: 60000 }],
    });
    await service.complete(task, new Variables().set("made", "late")).catch(remember);
    await service.complete(again, new Variables().set("made", "in time"));
  },

  async retryOnConflict(task, service) {
    for (let tries = 0; tries < 5; tries++) {
      try {
        return await service.complete(task);
      } catch (error) {
        remember(error);
        if (error.code !== OPTIMISTIC_LOCKING) {
          return service.handleFailure(task, { errorMessage: `gave up on ${error.code}`, retries: 0 });
        }
      }
    }
  },
};

const client = new Client({
  baseUrl,
  interceptors: new BasicAuthInterceptor({ username, password }),
  asyncResponseTimeout: 5000,
  autoPoll: false,
});
client.subscribe("charge", ({ task, taskService }) => {
  client.stop();
  return handlers[handlerName](task, taskService);
});
client.on("handler:success", () => console.log(JSON.stringify(errors)));
for (const event of ["handler:error", "poll:error"]) {
  client.on(event, (error) => {
    throw error;
  });
}
client.start();
