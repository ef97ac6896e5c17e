"""A stock Firefox, driven by its own Marionette protocol. Playwright needs a patched one, which no registry has."""

import json
import socket

from services import Service, find, free_port

_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"  # WebDriver's key for a reference to one.
_ENTER = "\ue007"
_UNTIL = """
const [selector, text, done] = arguments;
const look = () => (document.querySelector(selector)?.textContent.includes(text) ? done() : setTimeout(look, 20));
look();
"""


class Firefox(Service):
    user = None

    def prepare(self):
        # Loopback bypasses a proxy, so one that does not exist keeps Firefox from calling anyone else.
        preferences = {"marionette.port": self.port, "network.proxy.type": 1, "network.proxy.socks": "127.0.0.1"}
        preferences |= {"network.proxy.socks_port": free_port(), "network.proxy.failover_direct": False}
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in preferences.items()]
        (self.folder / "user.js").write_text("\n".join(lines))
        return find("firefox-esr"), "--headless", "--no-remote", "--marionette", "--profile", self.folder

    def probe(self):
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            self._stream = connection.makefile("rwb")
        self._receive()  # Its greeting.
        self._call("WebDriver:NewSession")

    def stop(self):
        """Asked to, it also ends the processes that it has started."""
        if self._process.poll() is None:
            with self._stream:
                self._call("Marionette:Quit")
        self._process.wait(60)

    def go_to(self, url):
        self._call("WebDriver:Navigate", url=url)

    def type(self, selector, text):
        self.wait_for(selector, "")
        element = self._call("WebDriver:FindElement", using="css selector", value=selector)["value"][_ELEMENT]
        self._call("WebDriver:ElementSendKeys", id=element, text=text.replace("\n", _ENTER))

    def wait_for(self, selector, text):
        """It raises after 30 seconds."""
        self._call("WebDriver:ExecuteAsyncScript", script=_UNTIL, args=[selector, text])

    def _call(self, name, **parameters):
        request = json.dumps([0, 1, name, parameters]).encode()
        self._stream.write(b"%d:%s" % (len(request), request))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, (parameters.get("args"), error["message"])
        return result

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))
