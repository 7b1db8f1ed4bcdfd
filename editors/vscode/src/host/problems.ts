// Everything that can keep the user from working, each with the buttons that fix it.

import type { Problem } from "../shared/bridge";

const TRY_AGAIN = { label: "Try again", command: "reconnect" } as const;
const DOCTOR = { label: "Run the doctor", command: "doctor" } as const;
const DEMO = { label: "Try a scripted demo", command: "startDemo" } as const;

export const PROBLEMS = {
  untrusted: {
    title: "This folder is not trusted",
    detail: "Threadkeep runs commands in the folder, so it starts nothing until you trust it.",
    fixes: [{ label: "Manage trust", command: "trustWorkspace" }],
  },
  noFolder: {
    title: "Open a folder",
    detail: "A thread works in a project's folder.",
    fixes: [{ label: "Open a folder", command: "openFolder" }, DEMO],
  },
  stopped: {
    title: "The daemon was stopped",
    detail: "Your threads and your draft are kept.",
    fixes: [{ label: "Start it", command: "reconnect" }],
  },
  noBinary: (detail: string): Problem => ({
    title: "Threadkeep was not found",
    detail,
    fixes: [
      { label: "Locate it…", command: "locateBinary" },
      { label: "How to install", command: "installBinary" },
      TRY_AGAIN,
    ],
  }),
  noDaemon: (detail: string): Problem => ({ title: "The daemon did not start", detail, fixes: [TRY_AGAIN, DOCTOR] }),
  badSettings: (detail: string): Problem => ({
    title: "The settings do not load",
    detail,
    fixes: [{ label: "Open config.toml", command: "openConfig" }, TRY_AGAIN, DOCTOR],
  }),
  noAccount: {
    title: "Sign in to begin",
    detail: "Use your ChatGPT plan or any provider's key. A running Ollama or LM Studio needs neither.",
    fixes: [
      { label: "Sign in with ChatGPT", command: "loginWithChatGpt" },
      { label: "Use an API key", command: "loginWithKey" },
      DEMO,
      { label: "Look again", command: "reconnect" },
    ],
  },
  noKey: (provider: string, variable: string): Problem => ({
    title: `${provider} needs a key`,
    detail: `No key is stored for it, and ${variable} is not set in VS Code's environment.`,
    fixes: [{ label: "Enter the key", command: "loginWithKey" }, DEMO],
  }),
} satisfies Record<string, Problem | ((...details: string[]) => Problem)>;
