"""An ordinary day's work with real git, pip and npm, as an ordinary user, and how many questions it takes.

The registries and the git remote are the test's own. The user's proxy stands for the internet.
"""

import http.server
import io
import json
import shutil
import socket
import subprocess
import tarfile
import tempfile
import threading
import urllib.request
import zipfile
from contextlib import suppress
from pathlib import Path

import pip
import pytest
from world import BINARY, PATIENCE, World, call, escalate, patch, shell, until

NOBODY = 65534
APPROVAL = "item/commandExecution/requestApproval"


def wheel(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(f"{name}.py", "ANSWER = 42\n")
        archive.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{name}-1.0.dist-info/RECORD", "")
    return file.getvalue()


def tarball(name):
    files = {"package.json": json.dumps({"name": name, "version": "1.0.0"}), "index.js": "module.exports = 42"}
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return file.getvalue()


def published(name):
    """As on PyPI, the index and the files are on two hosts."""
    wheel_url, tarball_url = f"http://files.test/{name}-1.0-py3-none-any.whl", f"http://npm.test/{name}.tgz"
    version = {"name": name, "version": "1.0.0", "dist": {"tarball": tarball_url}}
    package = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    return {
        f"http://pypi.test/simple/{name}/": f'<a href="{wheel_url}">wheel</a>'.encode(),
        wheel_url: wheel(name),
        f"http://npm.test/{name}": json.dumps(package).encode(),
        tarball_url: tarball(name),
    }


class Internet(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = (published("dep1") | published("dep2")).get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def as_ordinary_user():
    """Root in a user namespace has no other user to become, and is an ordinary user already."""
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    with suppress(OSError):
        subprocess.run(["true"], cwd="/", check=True, **options)
        return options
    return {}


class Desk:
    """A project, with its user's settings, tools and remote."""

    def __init__(self, world, level, proxy_port):
        self.world, self.as_user, self.port = world, as_ordinary_user(), free_port()
        # The user may not be able to read the checkout.
        self.binary = shutil.copy(BINARY, world.root / "binary")
        shutil.copytree(Path(pip.__file__).parent, world.root / "python/pip")
        (world.root / "tmp").mkdir()
        world.env |= {
            "THREADKEEP_SANDBOX": level,
            "TMPDIR": str(world.root / "tmp"),
            "PYTHONPATH": str(world.root / "python"),
            "http_proxy": f"http://127.0.0.1:{proxy_port}",
            "PIP_INDEX_URL": "http://pypi.test/simple",
            "PIP_TRUSTED_HOST": "pypi.test files.test",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        if self.as_user:
            world.env["PATH"] = "/usr/local/bin:/usr/bin:/bin"
        (world.user / ".npmrc").write_text("registry=http://npm.test/\naudit=false\nupdate-notifier=false\n")
        (world.user / ".gitconfig").write_text("[user]\nname = Pat\nemail = pat@example.com\n")
        (world.work / "package.json").write_text('{"name": "app"}')
        (world.work / ".gitignore").write_text("node_modules\nvendor\n__pycache__\n")
        (world.work / "app.py").write_text("FIXED = 0\n")
        self.hand_over()
        remote_port = free_port()
        self.by_hand(
            "git switch -qc main; git add -A; git commit -qm start; git init -q --bare ../remote;"
            f"git remote add origin git://127.0.0.1:{remote_port}/remote"
        )
        daemon = Path(self.by_hand("git --exec-path").strip()) / "git-daemon"
        serve = ["--listen=127.0.0.1", f"--port={remote_port}", "--export-all", "--enable=receive-pack"]
        world.spawn(daemon, *serve, f"--base-path={world.root}", **self.as_user)

    def hand_over(self):
        if self.as_user:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", self.world.root], check=True)

    def by_hand(self, script):
        options = {"cwd": self.world.work, "env": self.world.env, "text": True, **self.as_user}
        return subprocess.check_output(["bash", "-ec", script], timeout=PATIENCE, **options)

    def page(self):
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{self.port}/app.py", timeout=5).read().decode()
        return None


def with_git(command):
    permissions = {"file_system": {"write": [".git"]}}
    return call(
        "shell", command=command, sandbox_permissions="with_additional_permissions", additional_permissions=permissions
    )


def steps_of(day, port):
    uses = f"python3 -c 'import app, dep{day}; assert app.FIXED == {day}' && node -e 'require(\"dep{day}\")'"
    return [
        patch(f"*** Update File: app.py\n-FIXED = {day - 1}\n+FIXED = {day}"),
        with_git(f"git switch -c fix-{day}"),
        with_git(f'git add -A && git commit -m "Fix bug {day}"'),
        with_git("git rebase main && git log --oneline | head -n 3"),
        escalate(f"git push -u origin fix-{day}"),
        shell(f"python3 -m pip install --target vendor dep{day}"),
        shell(f"npm install dep{day}"),
        call("shell", command=f"python3 -m http.server -b 127.0.0.1 {port}", background=True),
        shell(f"export PYTHONPATH=vendor; {uses}"),
    ]


class Editor:
    """Answers each question with the first rule for the project that it offers, and a push with a plain yes."""

    def __init__(self, desk):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = desk.world.spawn(desk.binary, "app-server", **pipes, **desk.as_user)
        self.seen = []
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()
        self.call("initialize", clientInfo={"name": "day", "version": "1"})

    def read(self):
        for message in map(json.loads, self.process.stdout):
            self.seen.append(message)
            if message.get("method") == APPROVAL:
                is_push = "push" in (message["params"].get("command") or "")
                lasting = [offer for offer in message["params"]["availableDecisions"] if isinstance(offer, dict)]
                self.send(id=message["id"], result={"decision": "accept" if is_push else lasting[0]})

    def send(self, **message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def wait_for(self, matches):
        return until(lambda: next(filter(matches, self.seen), None), lambda: self.seen[-3:])

    def call(self, method, **params):
        self.send(id=method, method=method, params=params)
        return self.wait_for(lambda message: message.get("id") == method)["result"]

    def params(self, method):
        return [message["params"] for message in self.seen if message.get("method") == method]


def work_a_day(desk, day):
    """Returns what each question said that a yes grants."""
    desk.by_hand(f"git switch -q main; touch other-{day}; git add other-{day}; git commit -qm other")
    desk.by_hand("git switch -q --detach HEAD~")
    desk.world.script(*steps_of(day, desk.port))
    desk.hand_over()

    editor = Editor(desk)
    thread = editor.call("thread/start")["thread"]["id"]
    editor.call("turn/start", threadId=thread, input=[{"type": "text", "text": "go"}])
    editor.wait_for(lambda message: message.get("method") == "turn/completed")
    for item in (params["item"] for params in editor.params("item/completed")):
        assert item.get("status", "completed") == "completed", item.get("aggregatedOutput") or item
    assert until(desk.page, lambda: "the dev server cannot be opened") == f"FIXED = {day}\n"
    assert desk.by_hand(f"git -C ../remote log -2 --format=%s fix-{day}") == f"Fix bug {day}\nother\n"

    desk.world.kill_daemon()
    editor.reader.join(PATIENCE)
    until(lambda: not desk.page(), lambda: "the dev server outlived its daemon")
    desk.by_hand(f"git commit -qam dependencies; git switch -q main; git merge -q fix-{day}")
    return [params["reason"] for params in editor.params(APPROVAL)]


# At the landlock level a job's port is on the machine's loopback already.
@pytest.mark.parametrize(("level", "first_day"), [("namespaces", 6), ("landlock", 5)])
def test_a_day_takes_few_questions_and_the_next_only_the_push(level, first_day):
    with tempfile.TemporaryDirectory() as root, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Internet) as internet:
        threading.Thread(target=internet.serve_forever, daemon=True).start()
        world = World(Path(root).resolve())
        try:
            desk = Desk(world, level, internet.server_port)
            for day, expected in (1, first_day), (2, 1):
                questions = work_a_day(desk, day)
                assert len(questions) == expected, questions
                assert sum("outside the sandbox" in question for question in questions) == 1
        finally:
            internet.shutdown()
            world.close()
