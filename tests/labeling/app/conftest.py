from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import pytest
import uvicorn

from pc_osal.labeling.app import background, server

VIEWPORTS = {
    "desktop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True},
}


@pytest.fixture
def start_server(monkeypatch):
    """Yield a function that runs the app in a thread, with its worker in another thread."""
    urls, servers, running = Queue(), [], []

    class RecordedServer(uvicorn.Server):
        def __init__(self, config):
            super().__init__(config)
            servers.append(self)

    class RunningServer:
        def __init__(self, project, annotator=None, **options):
            self.command = executor.submit(server.run_app, project, annotator, **options)
            self.command.add_done_callback(lambda future: future.exception() and urls.put(None))
            self.url = urls.get(timeout=60) or self.command.result()
            self._server = servers[-1]
            running.append(self)

        def stop(self):
            self._server.should_exit = True
            self.command.result(timeout=60)

    monkeypatch.setattr(uvicorn, "Server", RecordedServer)
    monkeypatch.setattr(server, "open_in_browser", urls.put)
    monkeypatch.setattr(background, "create_executor", lambda: ThreadPoolExecutor(1))
    with ThreadPoolExecutor(4) as executor:
        yield RunningServer
        for running_server in running:
            running_server.stop()


@pytest.fixture
def start_batch_server(start_server, project, pending_ids):
    """Return a function that serves the pending samples, without a model."""
    return lambda annotator=None: start_server(project, annotator, batch_ids=pending_ids)


@pytest.fixture(params=["desktop"])
def device(request):
    return request.param


@pytest.fixture
def open_tab(browser, device, disable_webgl):
    """Yield a function that opens a URL; fail on script errors or requests to other hosts."""
    contexts, errors, urls = {}, [], []

    def open_url(url, profile="default", is_ready=True, has_webgl=False):
        if profile not in contexts:
            context = contexts[profile] = browser.new_context(**VIEWPORTS[device])
            if not has_webgl:
                disable_webgl(context)
            context.on("weberror", lambda report: errors.append(report.error))
            context.on("request", lambda request: urls.append(request.url))
        page = contexts[profile].new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        if is_ready:
            page.wait_for_selector("#stage[data-status=ready]")
        return page

    yield open_url
    for context in contexts.values():
        context.close()
    assert errors == []
    assert all(url.startswith(("http://127.0.0.1:", "http://localhost:", "blob:")) for url in urls)


@pytest.fixture
def label_sample():
    """Return a function that presses a button for the displayed sample and returns its id."""

    def press_button(page, name, is_saved=True):
        page.wait_for_selector("#stage[data-status=ready]")
        sample_id = page.inner_text("#sample-id")
        page.locator("aside button", has_text=name).first.click()
        if is_saved:
            page.wait_for_selector("#save-status[data-state=saved]")
        return sample_id

    return press_button
