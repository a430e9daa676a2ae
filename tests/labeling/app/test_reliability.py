"""The app in Chromium with concurrent writers and an unreliable connection."""

import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from pc_osal import InputError
from pc_osal.labeling.store.transaction import Transaction

ON_BOTH_DEVICES = pytest.mark.parametrize("device", ["desktop", "phone"])


@ON_BOTH_DEVICES
def test_annotators_of_two_servers_get_different_samples(
    project, start_batch_server, open_tab, label_sample
):
    pages = {name: open_tab(start_batch_server(name).url, name) for name in ("ann", "bob")}
    expected = [
        (label_sample(pages[name], label), label, name)
        for _ in range(3)
        for name, label in (("ann", "chair"), ("bob", "unknown"))
    ]
    assert len({sample_id for sample_id, _, _ in expected}) == 6
    assert [(e.sample_id, e.answer, e.annotator) for e in project.history()] == expected
    pages["ann"].wait_for_selector("#counts:has-text('18 pending · 6 labelled')")


@ON_BOTH_DEVICES
def test_a_concurrent_label_is_shown_and_replaced_only_on_request(
    project, start_batch_server, open_tab, label_sample, get_labels
):
    page = open_tab(start_batch_server().url)
    for choice, expected in ("Keep theirs", "table"), ("Use mine", "chair"):
        sample_id = page.inner_text("#sample-id")
        project.teach({sample_id: "table"}, annotator="bob")
        page.wait_for_selector("#answer:has-text('table')")
        label_sample(page, "chair", is_saved=False)
        page.wait_for_selector(".conflict:has-text('bob has set it to “table”')")
        assert page.inner_text("#save-status") == "1 conflict"
        assert get_labels(project)[sample_id] == "table"
        page.click(f"text={choice}")
        page.wait_for_selector("#save-status[data-state=saved]")
        assert get_labels(project)[sample_id] == expected


def test_undo_restores_own_labels_but_not_over_a_newer_one(
    project, start_batch_server, open_tab, label_sample, get_labels
):
    page = open_tab(start_batch_server().url)
    first, second = label_sample(page, "chair"), label_sample(page, "chair")
    page.keyboard.press("ArrowLeft")
    label_sample(page, "unknown")
    project.teach({first: "table"})
    for expected in {second: "chair"}, {}:
        label_sample(page, "undo")
        assert get_labels(project) == {first: "table"} | expected
    page.keyboard.press("Backspace")
    page.wait_for_selector(".conflict:has-text('Your undo')")
    assert get_labels(project) == {first: "table"}


@ON_BOTH_DEVICES
def test_offline_labels_survive_closing_the_tab(
    project, start_batch_server, open_tab, label_sample, get_labels
):
    server = start_batch_server()
    page = open_tab(server.url)
    page.route("**/sync", lambda route: route.abort())
    expected = {label_sample(page, name, is_saved=False): name for name in ("chair", "table")}
    page.wait_for_selector("#not-sent:has-text('Not in the project yet: 2 changes')")
    page.click("#finish")
    assert page.inner_text("#save-status") == "2 not saved"
    assert (get_labels(project), server.command.done()) == ({}, False)
    page.goto("about:blank")
    page.close()

    page = open_tab(server.url)
    page.click("#finish")
    page.wait_for_selector("text=Your labels are in the project")
    assert get_labels(project) == expected


def test_a_label_whose_response_is_lost_is_stored_once(
    project, start_batch_server, open_tab, label_sample
):
    page = open_tab(start_batch_server().url)
    page.route("**/sync", lambda route: (route.fetch(), route.abort()))
    label_sample(page, "chair", is_saved=False)
    page.wait_for_selector("#not-sent")
    page.keyboard.press("Backspace")
    page.unroute_all(behavior="wait")
    page.wait_for_selector("#save-status[data-state=saved]")
    assert [entry.answer for entry in project.history()] == ["chair", "pending"]


def test_a_hung_server_is_reported_and_unsaved_labels_can_be_imported(
    project, start_batch_server, open_tab, label_sample, get_labels
):
    page = open_tab(start_batch_server().url)
    page.evaluate("() => { const { timeout } = AbortSignal; AbortSignal.timeout = (time) =>"
                  " timeout.call(AbortSignal, time === 5000 ? 200 : time); }")  # fmt: skip
    hung_requests = []
    page.route("**/sync", lambda route: hung_requests.append(route))
    sample_id = label_sample(page, "table", is_saved=False)
    page.wait_for_selector("#not-sent:has-text('The server does not respond')")
    with page.expect_download() as download:
        page.click("#save")
    project.import_labels(Path(download.value.path()))
    assert get_labels(project) == {sample_id: "table"}
    for route in hung_requests:
        route.abort()


def test_a_failed_write_is_reported_and_retried(
    project, start_batch_server, open_tab, label_sample, get_labels, monkeypatch
):
    def raise_disk_full(*arguments):
        raise InputError("The disk is full.")

    page = open_tab(start_batch_server().url)
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "write_checksum", raise_disk_full)
        first = label_sample(page, "chair", is_saved=False)
        page.wait_for_selector("#not-sent:has-text('The disk is full.')")
        assert get_labels(project) == {}
    second = label_sample(page, "table")
    assert get_labels(project) == {first: "chair", second: "table"}


@ON_BOTH_DEVICES
def test_a_tab_reconnects_after_a_restart(
    project, start_batch_server, open_tab, label_sample, get_labels
):
    server = start_batch_server()
    page = open_tab(server.url)
    server.stop()
    first = label_sample(page, "chair", is_saved=False)
    page.wait_for_selector("#not-sent:has-text('no connection')")
    assert start_batch_server().url == server.url
    page.wait_for_selector("#save-status[data-state=saved]")
    second = label_sample(page, "table")
    assert get_labels(project) == {first: "chair", second: "table"}


@ON_BOTH_DEVICES
def test_the_app_works_through_a_forwarded_port(
    project, start_batch_server, open_tab, label_sample, get_labels
):
    url = urlsplit(start_batch_server().url)

    def copy_stream(source, destination):
        with suppress(OSError):
            while content := source.recv(2**16):
                destination.sendall(content)
            destination.shutdown(socket.SHUT_WR)

    def forward_connection(client, *_):
        with socket.create_connection(("127.0.0.1", url.port)) as upstream:
            threading.Thread(target=copy_stream, args=(client, upstream), daemon=True).start()
            copy_stream(upstream, client)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), forward_connection) as tunnel:
        tunnel.daemon_threads = True
        threading.Thread(target=tunnel.serve_forever, args=[0.01], daemon=True).start()
        page = open_tab(f"http://localhost:{tunnel.server_address[1]}{url.path}", has_webgl=True)
        assert page.is_visible("#viewer")
        sample_id = label_sample(page, "table")
        tunnel.shutdown()
    assert get_labels(project) == {sample_id: "table"}


def test_unknown_stays_pending_if_the_page_has_an_outdated_class_list(
    project, start_batch_server, open_tab, label_sample
):
    page = open_tab(start_batch_server().url)
    page.route("**/sync", lambda route: route.abort())
    page.wait_for_selector("#not-sent")
    project.configure(add_classes="sofa")
    label_sample(page, "unknown", is_saved=False)
    page.unroute_all()
    page.wait_for_selector("#message:has-text('will be shown again')")
    assert (project.status().unknown, project.status().second_looks) == (0, 1)
    label_sample(page, "sofa")
    assert project.status().classes["sofa"] == 1


def test_a_sample_that_failed_to_load_cannot_be_labeled(
    project, start_batch_server, open_tab, label_sample
):
    page = open_tab("about:blank", is_ready=False)
    page.route("**/media/**", lambda route: route.abort())
    page.goto(start_batch_server().url)
    page.wait_for_selector("#load-failure")
    page.keyboard.type("1ug")
    page.wait_for_selector(".tile[data-status=failed]")
    page.keyboard.type("a1g")
    page.unroute_all()
    page.click("#retry")
    label_sample(page, "table")
    assert [entry.answer for entry in project.history()] == ["table"]
