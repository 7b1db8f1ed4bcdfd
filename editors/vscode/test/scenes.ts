// What the scripted model does, a turn at a time. Between them the scenes have every kind of item and question.

import { call, FIX_THE_TEST, type Step, say, typed } from "../src/shared/sample";

export const PORT = 38217;
/** A command that runs until the test makes the file `go`. */
export const UNTIL_GO = "until [ -e go ]; do sleep 0.05; done";

export function escalated(command: string): Step {
  const justification = "Committing writes to .git.";
  return { reply: [call("shell", { command, sandbox_permissions: "require_escalated", justification })] };
}

/** The parent waits in the same step, so the steps after it go to the child until that has answered. */
export function delegate(task_name: string, message: string, options = {}): Step {
  return { reply: [call("spawn_agent", { task_name, message, ...options }), call("wait_agent", {})] };
}

const MARKDOWN = `## What I found

The total is computed in \`cart.sh:5\`, and [the test](test.sh#L8) checks it. Python has it at shop/__init__.py:3. See also <https://example.com/cents>.

| Input | Expected | Actual |
|---|--:|--:|
| \`125 250\` | 375 | 300 |

1. **Division** drops the remainder.
2. Multiplying *cannot* bring it back.

> Money is safest in whole cents.

\`\`\`python
def total(prices: list[int]) -> int:
    # Cents need no rounding.
    return sum(prices, 0) if prices else int("0")
\`\`\``;

const SERVER = `require("http").createServer((_, r) => r.end("A shop")).listen(${PORT}, "127.0.0.1", () => console.log("up"))`;
const SEARCH = {
  type: "web_search_call",
  id: "ws_1",
  status: "completed",
  action: { type: "search", query: "cents in sh" },
};
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

export const SCENES = {
  "Reasoning, a plan, commands and a patch": FIX_THE_TEST,
  "A search, an image and Markdown": [
    { reply: [{ item: SEARCH }, { shell: `echo ${PIXEL} | base64 -d > dot.png` }] },
    { reply: [call("view_image", { path: "dot.png" })] },
    { reply: typed(MARKDOWN, 5) },
  ],
  "A command that needs approval": [escalated("git add --all &&\ngit status --short"), say("That is settled.")],
  "A patch that needs approval": [
    { reply: [{ patch: "*** Add File: .git/info/notes\n+Prices are in cents.\n+Never round them." }] },
    say("That is settled."),
  ],
  "A host": [{ reply: [{ shell: "curl -s http://rates.example.com/" }] }, say("That is settled.")],
  "A job with a port": [
    { reply: [call("shell", { command: `${process.execPath} -e '${SERVER}'`, background: true })] },
    say("The shop is up."),
  ],
  "An MCP tool and its form": [
    { reply: [call("mcp__tickets__file", { title: "Cents are lost" })] },
    say("That is settled."),
  ],
  "The model's question": [
    {
      reply: [
        call("request_user_input", {
          questions: [
            {
              id: "rounding",
              header: "Rounding",
              question: "How should half a cent be rounded?",
              options: [
                { label: "To even", description: "As banks do" },
                { label: "Up", description: "As schools do" },
              ],
            },
          ],
        }),
      ],
    },
    say("That is settled."),
  ],
  "A sub-agent that needs approval": [
    delegate("stager", "Stage the changes."),
    escalated("git add --all"),
    say("They are staged."),
    say("The agent has done it."),
  ],
  "A failure": [{ status: 401, body: { error: { message: "The key has expired." } } }],
  "A proposed plan (turn Plan on first)": [
    {
      reply: typed(
        "I have read enough.\n<proposed_plan>\n1. Add `discount` to the cart.\n2. Test it.\n</proposed_plan>\n",
        5,
      ),
    },
  ],
  "A review (send /review)": [
    say("1. **Cents are lost** at cart.sh:5, for any price such as 125.\n2. test.sh:4 stops at the first failure."),
  ],
} satisfies Record<string, Step[]>;
