"""A smoke test in Debian's Firefox. Playwright drives only its own build, so this uses BiDi."""

import json
import re
import shutil
import subprocess

import pytest
from websockets.sync.client import connect

PREFERENCES = {
    "network.dns.disabled": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


class FirefoxTab:
    def __init__(self, connection):
        self._connection = connection
        self._send_command("session.new", capabilities={})
        self._context = self._send_command("browsingContext.create", type="tab")["context"]

    def _send_command(self, method, **params):
        self._connection.send(json.dumps({"id": 1, "method": method, "params": params}))
        response = json.loads(self._connection.recv(timeout=120))
        assert response["type"] == "success", response
        return response["result"]

    def open_url(self, url):
        self._send_command(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    def press_keys(self, keys):
        actions = [{"type": event, "value": key} for key in keys for event in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": actions}
        self._send_command("input.performActions", context=self._context, actions=[keyboard])

    def wait_for_text(self, selector):
        """Return the text of the first element that matches `selector`, once there is one."""
        expression = f"""new Promise((resolve) => setInterval(() => {{
            const element = document.querySelector({json.dumps(selector)});
            if (element) resolve(element.textContent);
        }}, 50))"""
        target = {"context": self._context}
        evaluation = self._send_command(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        return evaluation["result"]["value"]


@pytest.fixture
def firefox_tab(tmp_path_factory):
    if not shutil.which("firefox-esr"):
        pytest.skip("firefox-esr is not installed")
    profile = tmp_path_factory.mktemp("profile")
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = ["firefox-esr", "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(filter(None, (re.search(r"ws://\S+", line) for line in process.stderr)))[0]
            with connect(f"{url}/session", proxy=None) as connection:
                yield FirefoxTab(connection)
        finally:
            process.terminate()


def test_labels_are_stored_in_the_app_and_in_an_export(
    project, start_batch_server, firefox_tab, get_labels, tmp_path
):
    firefox_tab.open_url(start_batch_server().url)
    firefox_tab.wait_for_text("#stage[data-status=ready]")
    sample_id = firefox_tab.wait_for_text("#sample-id")
    firefox_tab.press_keys("2")
    firefox_tab.wait_for_text("#save-status[data-state=saved]")
    assert get_labels(project) == {sample_id: "table"}

    project.export(tmp_path)
    firefox_tab.open_url((tmp_path / "index.html").as_uri())
    firefox_tab.wait_for_text("#stage[data-status=ready]")
    firefox_tab.press_keys("1g")
    assert firefox_tab.wait_for_text(".tile[data-status=ready] .chip") == "chair"
