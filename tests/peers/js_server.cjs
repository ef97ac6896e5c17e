// An agent on @a2a-js/sdk that behaves like `peer_agent` in test_interop.py.
const { randomUUID } = require("node:crypto");
const express = require("express");
const { AgentCard, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } = require("@a2a-js/sdk");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require("@a2a-js/sdk/server");
const { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } = require("@a2a-js/sdk/server/express");

const hanging = new Map();

const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const ids = { taskId, contextId };
    const setStatus = (state, message) => {
      const status = { state: `TASK_STATE_${state}`, message, timestamp: new Date().toISOString() };
      bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ ...ids, status })));
    };
    const add = (artifactId, part, append) => {
      const artifact = { artifactId, parts: [part] };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ ...ids, artifact, append })));
    };
    const message = Message.toJSON(userMessage);
    const fresh = { id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" }, history: [message] };
    bus.publish(AgentEvent.task(task ?? Task.fromJSON(fresh)));
    setStatus("WORKING");
    const [{ text }, ...files] = message.parts;
    if (text === "ask") {
      return setStatus("INPUT_REQUIRED", { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text: "Which one?" }] });
    }
    if (text === "hang") {
      await new Promise((resolve) => hanging.set(taskId, resolve));
      return setStatus("CANCELED");
    }
    add("answer", { text: "You said " });
    add("answer", { text }, true);
    for (const { raw } of files) add(randomUUID(), { raw: Buffer.from(raw, "base64").reverse().toString("base64") });
    setStatus("COMPLETED");
  },
  async cancelTask(taskId) {
    hanging.get(taskId)();
  },
};

const app = express();
const server = app.listen(0, "127.0.0.1", () => {
  const url = `http://127.0.0.1:${server.address().port}`;
  const supportedInterfaces = [
    { url: `${url}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
    { url: `${url}/rest`, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" },
  ];
  const card = AgentCard.fromJSON({ name: "peer", capabilities: { streaming: true }, supportedInterfaces });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
  const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/rpc", jsonRpcHandler(options));
  app.use("/rest", restHandler(options));
  console.error(`Serving the peer at ${url}`);
});
