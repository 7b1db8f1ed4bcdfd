// A small project and a script that repairs it, for the demo and the tests. docs/scripted-endpoint.md has the format.

export type Part = Record<string, unknown>;
export type Step = { reply: Part[]; usage?: Record<string, number> } | { status: number; body?: unknown };

export const TASK = "The test fails. Find out why, and fix it.";

export const FILES = {
  "cart.sh": `# Prices are in cents.
total() {
  sum=0
  for price in "$@"; do
    sum=$((sum + price / 100 * 100))
  done
  echo "$sum"
}
`,
  "test.sh": `. ./cart.sh
check() {
  if [ "$2" = "$3" ]; then printf '\\033[32mok\\033[0m    %s\\n' "$1"
  else printf '\\033[31mFAIL\\033[0m  %s: got %s, not %s\\n' "$1" "$2" "$3"; exit 1; fi
}
check "an empty cart" "$(total)" 0
check "whole prices" "$(total 100 200)" 300
check "prices with cents" "$(total 125 250)" 375
`,
};

export function say(text: string): Step {
  return { reply: [{ text }] };
}

export function call(name: string, args: object): Part {
  return { call: { name, arguments: args } };
}

/** Text that arrives a word at a time. */
export function typed(text: string, pause_ms = 15): Part[] {
  return text.split(/(?<= )/).flatMap((word) => [{ text: word }, { pause_ms }]);
}

function plan(done: number): Part {
  const steps = ["Run the test", "Fix the total", "Run the test again"];
  const status = (index: number) => (index < done ? "completed" : index === done ? "in_progress" : "pending");
  return call("update_plan", { plan: steps.map((step, index) => ({ step, status: status(index) })) });
}

export const FIX = `*** Update File: cart.sh
@@
   for price in "$@"; do
-    sum=$((sum + price / 100 * 100))
+    sum=$((sum + price))
   done`;

export const FIX_THE_TEST: Step[] = [
  {
    reply: [
      { reasoning: { summary: "**Reproducing the failure**\n\nThe test's own output should say what is wrong." } },
      plan(0),
      { shell: "sh test.sh" },
    ],
  },
  { reply: [...typed("`total` rounds each price down at cart.sh:5, so the cents are lost."), plan(1), { patch: FIX }] },
  { reply: [plan(2), { shell: "sh test.sh" }] },
  { reply: [plan(3)] },
  {
    reply: typed("All three checks pass. Prices are now added **as they are**:\n\n```sh\nsum=$((sum + price))\n```"),
    usage: { input: 9400, cached: 8900, output: 60 },
  },
];
