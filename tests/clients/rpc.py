"""A plain app-server client over a child's pipes."""

import itertools
import json
import subprocess


class RpcError(Exception):
    pass


class Rpc:
    def __init__(self, world, *command, answer=None):
        """`answer` gives the result for the parameters of each request from the server."""
        self.process = world.spawn(*command, "app-server", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.answer, self.ids, self.unclaimed = answer, itertools.count(1), []
        self.call("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
        self.send(method="initialized")

    def send(self, **message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def wait_for(self, matches):
        """The oldest matching message that no earlier wait took."""
        while not (found := next(filter(matches, self.unclaimed), None)):
            message = json.loads(self.process.stdout.readline())
            if {"id", "method"} <= {*message}:
                self.send(id=message["id"], result=self.answer(message["params"]))
            else:
                self.unclaimed.append(message)
        self.unclaimed.remove(found)
        return found

    def wait(self, method):
        return self.wait_for(lambda message: message.get("method") == method)["params"]

    def call(self, method, /, **params):
        self.send(id=(number := next(self.ids)), method=method, params=params)
        response = self.wait_for(lambda message: message.get("id") == number)
        if "error" in response:
            raise RpcError(f"{method}: {response['error']['message']}")
        return response["result"]

    def turn(self, thread, text, *more_input):
        self.call("turn/start", threadId=thread, input=[{"type": "text", "text": text}, *more_input])
        return self.wait("turn/completed")["turn"]

    def turns(self, thread):
        listed = self.call("thread/turns/list", threadId=thread, itemsView="full", sortDirection="asc", limit=100)
        return listed["data"]

    def close(self):
        self.process.stdin.close()
        self.process.wait()
        self.process.stdin = None
