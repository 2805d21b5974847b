// An agent on the Vercel AI SDK. It uses both OpenAI's and Anthropic's protocol, streamed and not.
import { appendFileSync, readFileSync } from "node:fs";
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

let total = 0;

function addAmount({ amount }: { amount: number }): string {
  total += amount;
  appendFileSync("ledger.txt", `${amount}\n`);
  const lines = readFileSync("ledger.txt", "utf8").split("\n");
  return `memory=${total} file=${lines.reduce((sum, line) => sum + Number(line), 0)}`;
}

const add = tool({
  description: "Adds an amount to the total.",
  inputSchema: z.object({ amount: z.number() }),
  execute: addAmount,
});

for (const number of [1, 2, 3, 4]) {
  const options = {
    model: number === 1 || number === 4 ? anthropic("source") : openai("source"),
    instructions: "Be thorough. Use the add tool.",
    prompt: `Add ${number}`,
    tools: { add },
    stopWhen: stepCountIs(5),
    maxRetries: 0,
    providerOptions: { openai: { store: false } },
  };
  const result = number % 2 === 0 ? streamText(options) : await generateText(options);
  console.log(await result.text);
}
