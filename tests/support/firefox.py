"""An ordinary Firefox, driven over WebDriver BiDi. Playwright needs a build of its own."""

import contextlib
import itertools
import json
import os
import signal
import subprocess

from websockets.sync.client import connect

from support.browser import program
from support.server import PATIENCE, wait_until

ENTER, HOME = "\ue007", "\ue011"  # WebDriver's names for these keys


@contextlib.contextmanager
def sound_card(folder):
    """PulseAudio with speakers and a microphone. Gives a function that speaks a file into that."""
    address = folder / "sound"
    modules = [
        "null-sink sink_name=speakers rate=48000 norewinds=1",
        "null-sink sink_name=room rate=48000 norewinds=1",
        "remap-source source_name=microphone master=room.monitor",
        f"native-protocol-unix auth-anonymous=1 socket={address}",
    ]
    command = [
        program("pulseaudio"),
        "-n",
        "--exit-idle-time=-1",
        "--use-pid-file=no",
        "--disable-shm",
    ]
    command += [f"--load=module-{module}" for module in modules]
    home = {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    with subprocess.Popen(command, env=home) as process:
        try:
            wait_until(address.exists)
            play = [program("paplay"), f"--server={address}", "--device=room"]
            yield lambda path: subprocess.run([*play, path], env=home, check=True, timeout=PATIENCE)
        finally:
            process.kill()


@contextlib.contextmanager
def firefox(folder):
    """Gives its tab. It uses the `sound_card` of `folder`, and its downloads go there too."""
    path, profile = program("firefox-esr", "firefox"), folder / "profile"
    preferences = {
        "media.cubeb.sandbox": False,
        "media.navigator.permission.disabled": True,
        "media.autoplay.default": 0,
        "browser.download.folderList": 2,
        "browser.download.dir": str(folder),
        "browser.download.alwaysOpenPanel": False,
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "dom.ipc.processPrelaunch.enabled": False,
        "fission.autostart": False,
    }
    profile.mkdir()
    lines = (f"user_pref({json.dumps(item)[1:-1]});\n" for item in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    command = [path, "--headless", "--profile", profile, "--remote-debugging-port=0", "about:blank"]
    env = {**os.environ, "HOME": str(folder), "PULSE_SERVER": str(folder / "sound")}
    with subprocess.Popen(command, env=env, process_group=0) as process:
        try:
            announcement = profile / "WebDriverBiDiServer.json"
            place = json.loads(
                wait_until(lambda: announcement.exists() and announcement.read_text())
            )
            url = f"ws://127.0.0.1:{place['ws_port']}/session"
            with connect(
                url, proxy=None, ping_interval=None, open_timeout=PATIENCE, max_size=None
            ) as socket:
                yield Tab(socket)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


class Tab:
    def __init__(self, socket):
        self.script_errors = []
        self._socket, self._ids = socket, itertools.count()
        self.call("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.context = self.call("browsingContext.getTree")["contexts"][0]["context"]

    def call(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(PATIENCE)))["type"] == "event":
            if reply["params"]["type"] == "javascript" and reply["params"]["level"] == "error":
                self.script_errors.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def goto(self, url):
        self.call("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, source, argument=None):
        """The value of an expression, or of a function of `argument`, as in Playwright."""
        value = f"typeof it === 'function' ? it({json.dumps(argument)}) : it"
        call = f"(async (it) => JSON.stringify((await ({value})) ?? null))({source})"
        return json.loads(self._run(call)["value"])

    def text(self, selector):
        return self.evaluate("(it) => document.querySelector(it)?.textContent ?? ''", selector)

    def wait_for(self, selector, text):
        try:
            wait_until(lambda: text in self.text(selector))
        except AssertionError as error:
            error.add_note(self.evaluate("document.body.innerText"))
            raise

    def click(self, selector):
        origin = {"type": "element", "element": self._element(selector)}
        steps = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        self._act(
            "pointer", steps + [{"type": t, "button": 0} for t in ("pointerDown", "pointerUp")]
        )
        self.call("input.releaseActions", context=self.context)  # or two are a double-click

    def type(self, keys):
        self._act("key", [{"type": t, "value": key} for key in keys for t in ("keyDown", "keyUp")])

    def choose(self, path):
        chooser = self._element("#file")
        self.call("input.setFiles", context=self.context, element=chooser, files=[str(path)])

    def _run(self, expression):
        target = {"context": self.context}
        reply = self.call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return reply["result"]

    def _element(self, selector):
        return {
            "sharedId": self._run(f"document.querySelector({json.dumps(selector)})")["sharedId"]
        }

    def _act(self, device, steps):
        actions = [{"type": device, "id": device, "actions": steps}]
        self.call("input.performActions", context=self.context, actions=actions)
