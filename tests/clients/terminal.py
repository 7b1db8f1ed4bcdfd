"""Codex's terminal UI in a private tmux, connected through a recording WebSocket proxy."""

import tempfile
import threading
from contextlib import suppress

from conformance import exchanges
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import unix_connect
from websockets.sync.server import unix_serve
from world import BINARY, TOOLS, until


class Terminal:
    def __init__(self, world):
        self.world, self.socket = world, world.root / "front.sock"
        (world.user / ".codex").mkdir()
        world.env |= {"LANG": "C.UTF-8"}
        world.spawn(BINARY, "app-server", "--listen", f"unix://{self.socket}")
        until(self.socket.exists, lambda: "the front does not listen")
        self.proxy = unix_serve(self.relay, str(world.root / "proxy.sock"), max_size=None, ping_interval=None)
        threading.Thread(target=self.proxy.serve_forever, daemon=True).start()
        self.tmux("start-server", ";", "set", "-g", "exit-empty", "off", ";", "set", "-g", "remain-on-exit", "on")

    def relay(self, client):
        record = tempfile.mkdtemp(prefix="app-server.", dir=self.world.records)

        def copy(source, sink, name):
            with suppress(ConnectionClosed), open(f"{record}/{name}", "ab", buffering=0) as log:
                for message in source:
                    log.write(f"{message}\n".encode())
                    sink.send(message)
            sink.close()

        uri = f"ws://localhost{client.request.path}"
        with unix_connect(str(self.socket), uri, max_size=None, ping_interval=None, open_timeout=None) as server:
            threading.Thread(target=copy, args=(client, server, "received"), daemon=True).start()
            copy(server, client, "sent")

    def tmux(self, *arguments):
        return self.world.run("tmux", "-f", "/dev/null", "-S", self.world.root / "tmux.sock", *arguments)

    def open(self, *arguments):
        """Starts the UI. Keys go to the newest one."""
        command = TOOLS / "codex", *arguments, "--remote", f"unix://{self.world.root}/proxy.sock"
        self.pane = self.tmux("new-session", "-dP", "-x120", "-y60", "-c", self.world.work, *command).strip()

    def screen(self):
        return self.tmux("capture-pane", "-pJ", "-S-", "-t", self.pane)

    def see(self, *texts):
        until(lambda: all(text in self.screen() for text in texts), lambda: f"no {texts} in\n{self.screen()}")

    def press(self, *keys):
        self.tmux("send-keys", "-t", self.pane, *keys)

    def press_until(self, key, text):
        """The UI drops keys while it reconnects, and does not show when it takes them again."""

        def has_worked():
            self.press(key)
            return text in self.screen()

        until(has_worked, self.screen)

    def enter(self, text):
        # As a paste, since the UI takes an Enter that follows fast typing for part of one.
        self.tmux("set-buffer", text, ";", "paste-buffer", "-p", "-t", self.pane)
        self.see(text.removeprefix("!"))
        self.press("Enter")

    def dismiss(self, text):
        self.press("Escape")
        until(lambda: text not in self.screen(), self.screen)

    def wait_until_idle(self):
        """The UI refuses some commands during a turn."""

        def is_idle():
            methods = [message.get("method") for message in self.world.sent("app-server")]
            ended = methods.count("turn/started") == methods.count("turn/completed")
            return ended and "esc to interrupt" not in self.screen()

        until(is_idle, self.screen)

    def wait_for_answer(self, method):
        def is_answered():
            sent = (pair for record in self.world.records.iterdir() for pair in exchanges(record))
            return any(name == method and "result" in message for name, message in sent)

        until(is_answered, self.screen)

    def close(self):
        self.tmux("kill-server")
        self.proxy.shutdown()
