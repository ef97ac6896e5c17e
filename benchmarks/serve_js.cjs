// The benchmark's agent on @a2a-js/sdk, on Express. Argument: PORT
const { setTimeout: sleep } = require("node:timers/promises");
const express = require("express");
const { AgentCard, Part, TaskState } = require("@a2a-js/sdk");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require("@a2a-js/sdk/server");
const { UserBuilder, jsonRpcHandler } = require("@a2a-js/sdk/server/express");

const seconds = () => Number(process.hrtime.bigint()) / 1e9; // the clock of Python's time.monotonic

async function execute({ taskId, contextId, userMessage }, bus) {
  const status = (state) => ({ state, timestamp: new Date().toISOString() });
  const enter = (state) => bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: status(state) }));
  const add = (text, append) => {
    const artifact = { artifactId: "answer", parts: [Part.fromJSON({ text })], extensions: [] };
    bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, append }));
  };
  const submitted = status(TaskState.TASK_STATE_SUBMITTED);
  bus.publish(AgentEvent.task({ id: taskId, contextId, status: submitted, history: [userMessage], artifacts: [] }));
  enter(TaskState.TASK_STATE_WORKING);
  const text = userMessage.parts[0].content.value;
  if (/^\d+$/.test(text)) {
    for (let number = 0; number < Number(text); number++) add(`token ${number} `, number > 0);
  } else if (text.startsWith("pace ")) {
    const start = seconds();
    for (let number = 0; number < Number(text.slice(5)); number++) {
      await sleep(Math.max(0, 1000 * (start + number / 50 - seconds())));
      add(`${number} ${seconds()} `, number > 0);
    }
  } else if (text === "hang") {
    await new Promise(() => {});
  } else {
    add(`echo: ${text}`, false);
  }
  enter(TaskState.TASK_STATE_COMPLETED);
}

const port = Number(process.argv[2]);
const supportedInterfaces = [{ url: `http://127.0.0.1:${port}/`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
const card = AgentCard.fromJSON({ name: "bench", capabilities: { streaming: true }, supportedInterfaces });
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), { execute });
express()
  .use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(port, "127.0.0.1");
