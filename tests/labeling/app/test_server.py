"""The app's HTTP interface and its command."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit
from uuid import uuid4

import psutil
import pytest

from pc_osal import InputError
from pc_osal.labeling.app import leases
from pc_osal.labeling.app.server import run_app


def send_request(url, body=None, **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc)) as connection:
        content = None if body is None else json.dumps(body)
        connection.request("POST" if content else "GET", parts.path, content, headers)
        response = connection.getresponse()
        return response.status, response.read()


def post_sync_request(url, client_id="tab", **fields):
    status, content = send_request(f"{url}sync", {"clientId": client_id, **fields})
    assert status == 200, content
    return json.loads(content)


def create_label(sample_id, value):
    fields = {"writeId": uuid4().hex, "replaces": None, "classRevision": 2}
    return {"sampleId": sample_id, "value": value, **fields}


def test_requests_need_the_token_a_loopback_host_and_the_own_origin(
    project, pending_ids, start_batch_server
):
    url = start_batch_server().url
    root = url.rsplit("/", 2)[0]
    assert root.startswith("http://127.0.0.1:")
    body = {"labels": [create_label(pending_ids[0], "chair")]}
    for path, headers, expected in [
        (f"{root}/sync", {}, 403),
        (f"{root}/{'0' * 32}/sync", {}, 403),
        (f"{url}sync", {"Host": "other.invalid"}, 400),
        (f"{url}sync", {"Origin": "http://other.invalid"}, 403),
        (f"{url}sync", {"Origin": "http://127.0.0.1:1"}, 403),
        (f"{url}sync", {"Origin": "null"}, 403),
    ]:
        assert send_request(path, body, **headers)[0] == expected
    assert send_request(f"{root}/")[0] == 403
    assert project.history() == []
    for host in "localhost:1", "[::1]:1":
        assert send_request(f"{url}sync", body, Host=host, Origin=f"http://{host}")[0] == 200
    assert len(project.history()) == 1


def test_invalid_requests_store_nothing(project, pending_ids, start_batch_server):
    url = start_batch_server().url
    for path, body in [
        ("sync", {"labels": [{"sampleId": pending_ids[0]}]}),
        ("sync", [1]),
        ("media/viewer/absent", None),
        (f"media/other/{pending_ids[0]}", None),
        ("download", {"name": "project.sqlite"}),
        ("classes", {"addClasses": ["unknown"]}),
        ("find", {"selector": "uncertain"}),
    ]:
        assert send_request(url + path, body)[0] == 400, path
    labels = [create_label(pending_ids[0], "sofa"), create_label("absent", "chair")]
    assert [*post_sync_request(url, labels=labels)["outcomes"].values()] == [
        "invalid",
        "sample_removed",
    ]
    assert project.history() == []


def test_leases_end_when_a_tab_closes_or_times_out(start_batch_server, monkeypatch):
    url = start_batch_server().url

    def lease_samples(client_id, **fields):
        return post_sync_request(url, client_id, queueSize=20, **fields)["assignedIds"]

    first, second = lease_samples("first"), lease_samples("second")
    assert (len(first), len({*first, *second})) == (20, 24)
    send_request(f"{url}leave", {"clientId": "first"})
    assert lease_samples("third") == first
    later = time.time() + leases.LEASE_SECONDS + 1
    monkeypatch.setattr(leases.time, "time", lambda: later)
    assert lease_samples("fourth") == first
    assert lease_samples("third", heldIds=first) == second


def test_finish_stops_the_server_after_the_last_tab(start_batch_server):
    server = start_batch_server()
    for client_id in "first", "second":
        post_sync_request(server.url, client_id)
    assert send_request(f"{server.url}finish", {"clientId": "first"}) == (200, b"false")
    assert send_request(f"{server.url}finish", {"clientId": "second"}) == (200, b"true")
    server.command.result(timeout=60)


def test_counts_include_writes_of_other_commands(
    project, pending_ids, start_batch_server, write_sheet
):
    url = start_batch_server().url
    for change in [
        lambda: project.import_labels(write_sheet(dict.fromkeys(pending_ids[:5], "chair"))),
        lambda: project.teach({pending_ids[0]: "unknown", pending_ids[9]: "skipped"}),
        lambda: project.configure(add_classes="unlabeled"),
        lambda: project.query(3),
        lambda: project.remove_samples(pending_ids[1]),
        lambda: project.revert_import(1),
    ]:
        change()
        actual, status = post_sync_request(url)["project"], project.status()
        assert {row["name"]: row["count"] for row in actual["classes"]} == status.classes
        assert actual["counts"] == {"total": status.samples} | {
            name: getattr(status, name) for name in ("unknown", "skipped", "pending", "unlabeled")
        }


def test_an_occupied_port_is_reported(project, start_batch_server):
    with pytest.raises(InputError, match="Cannot listen on port"):
        run_app(project, port=urlsplit(start_batch_server().url).port)


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")
def test_the_command_starts_a_round_and_leaves_no_process(labeled_project):
    command = [sys.executable, "-m", "pc_osal", "app", labeled_project.path, "-n", "5"]
    environment = os.environ | dict.fromkeys(("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"), "")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = re.fullmatch(r"Label at (\S+)\n", process.stdout.readline())[1]
            deadline = time.monotonic() + 120
            while not (sample_ids := post_sync_request(url, queueSize=9)["assignedIds"]):
                assert time.monotonic() < deadline
                time.sleep(0.2)
            children = psutil.Process(process.pid).children()
        finally:
            process.send_signal(signal.SIGINT)
        assert "Still pending: 5" in process.stdout.read()
    assert process.returncode == 0
    assert {item.sample_id for item in labeled_project.batch(2).items} == set(sample_ids)
    alive = psutil.wait_procs(children, timeout=5)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
