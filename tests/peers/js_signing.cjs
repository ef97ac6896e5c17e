// Verifies the card on standard input with @a2a-js/sdk, then prints it with a signature of its own instead.
// The private key is in the environment, as KEY.
const { createPrivateKey, createPublicKey } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { AgentCard, generateAgentCardSignature, verifyAgentCardSignature } = require("@a2a-js/sdk");

async function main(pem) {
  const card = AgentCard.fromJSON(JSON.parse(readFileSync(0, "utf8")));
  await verifyAgentCardSignature(async () => createPublicKey(pem))(card);
  const sign = generateAgentCardSignature(createPrivateKey(pem), { alg: "ES256", kid: "js", typ: "JOSE" });
  console.log(JSON.stringify(AgentCard.toJSON(await sign({ ...card, signatures: [] }))));
}

main(process.env.KEY);
