// Calls `peer_agent` with @a2a-js/sdk and prints what it saw. Arguments: URL BINDING FILE_AS_HEX.
const { randomUUID } = require("node:crypto");
const { SendMessageRequest, taskStateToJSON } = require("@a2a-js/sdk");
const { ClientFactory, ClientFactoryOptions } = require("@a2a-js/sdk/client");

const [url, binding, file] = process.argv.slice(2);

const request = (parts, taskId, configuration) =>
  SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts, taskId }, configuration });
const stateOf = ({ status }) => taskStateToJSON(status.state).replace("TASK_STATE_", "").replace("_", "-").toLowerCase();
const contentOf = ({ parts }) => parts[0].content.value;

async function collect(stream) {
  const events = [];
  for await (const { payload } of stream) events.push(payload.value);
  return events;
}

async function main() {
  const options = ClientFactoryOptions.createFrom(ClientFactoryOptions.default, { preferredTransports: [binding] });
  const client = await new ClientFactory(options).createFromUrl(url);
  if (client.transport.protocolName !== binding) throw new Error(`It chose ${client.transport.protocolName}`);

  const raw = Buffer.from(file, "hex").toString("base64");
  const sent = await client.sendMessage(request([{ text: "hi" }, { raw }]));
  const asked = await collect(client.sendMessageStream(request([{ text: "ask" }])));
  const answered = await collect(client.sendMessageStream(request([{ text: "green" }], asked[0].id)));
  const chunks = answered.filter((event) => event.artifact).map((event) => contentOf(event.artifact));

  const { id } = await client.sendMessage(request([{ text: "hang" }], "", { returnImmediately: true }));
  const events = client.resubscribeTask({ id });
  await events.next();
  const canceled = await client.cancelTask({ id });
  const seen = {
    sent: [stateOf(sent), contentOf(sent.artifacts[0]), Buffer.from(contentOf(sent.artifacts[1])).toString("hex")],
    asked: [stateOf(asked.at(-1)), contentOf(asked.at(-1).status.message)],
    answered: [stateOf(answered.at(-1)), chunks.join("")],
    canceled: stateOf(canceled),
    "subscription ended": stateOf((await collect(events)).at(-1)),
  };
  console.log(JSON.stringify(seen));
}

main();
