"""One writer for each export format."""

import hashlib
import json
import re
import zipfile
from collections.abc import Callable
from urllib.parse import quote
from xml.etree import ElementTree

from pc_osal.errors import InputError
from pc_osal.labeling.export_job import ExportJob
from pc_osal.labeling.page import render_page
from pc_osal.runtime.shell import quote_argument
from pc_osal.storage.files import write_csv
from pc_osal.viewing.key_bindings import assign_class_keys

_SHEET_HEADER = ("sample_id", "label", "preview", "note")
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MAX_CVAT_LABEL_LENGTH = 64


def write_folder_format(job: ExportJob) -> None:
    medium, page_items = job.medium, []
    for (sample_id, rendition), sample in zip(job.render_samples(), job.samples, strict=True):
        job.write_preview(sample_id, rendition)
        if medium.file_suffix:
            job.write_file(f"{medium.noun}s/{sample_id}{medium.file_suffix}", rendition.file)
        page_items.append(
            {
                "id": sample_id,
                "digest": _compute_short_digest(sample.tobytes()),
                "preview": job.get_preview_path(sample_id),
                "data": rendition.viewer_data,
            }
        )
    fields = job.export_fields
    rows = [(id_, None, job.get_preview_path(id_), None, *fields.values()) for id_ in job.ids]
    # Excel detects UTF-8 only from the byte-order mark.
    write_csv(
        job.staging_directory / "labels.csv", (*_SHEET_HEADER, *fields), rows, encoding="utf-8-sig"
    )
    page = {
        "token": job.token,
        "title": f"Label {medium.noun}s",
        "exportId": job.export_id,
        "header": _SHEET_HEADER,
        "classes": list(assign_class_keys(job.classes).items()),
        "classesDigest": _compute_short_digest(json.dumps(sorted(job.classes)).encode()),
        "items": page_items,
    }
    job.write_file("index.html", render_page("exported", medium, page).encode())
    job.write_template("README.txt", "readme_folder.txt")


def write_label_studio(job: ExportJob) -> None:
    _require_xml_text(job.classes)
    job.write_file("config.xml", _create_label_studio_config(job.choices))
    tasks = []
    for sample_id, rendition in job.render_samples():
        job.write_preview(sample_id, rendition)
        relative_path = f"{job.output_directory.name}/{job.get_preview_path(sample_id)}"
        image = f"/data/local-files/?d={quote(relative_path, errors='surrogateescape')}"
        tasks.append({"data": {"image": image, "sample_id": sample_id, **job.export_fields}})
    job.write_file("tasks.json", json.dumps(tasks, indent=1).encode())
    root = quote_argument(job.output_directory.parent)
    job.write_template("README.txt", "readme_label_studio.txt", quoted_root=root)


def write_cvat(job: ExportJob) -> None:
    """Write a 2D CVAT task on the previews, because CVAT's 3D tasks do not support tags."""
    _require_xml_text(job.classes)
    for name in job.classes:
        if len(name) > _MAX_CVAT_LABEL_LENGTH:
            raise InputError(
                f"The class name {name!r} has {len(name)} characters; CVAT truncates names to"
                f" {_MAX_CVAT_LABEL_LENGTH}. Use a shorter name or another format."
            )
    labels = [{"name": name, "type": "tag", "attributes": []} for name in job.choices]
    job.write_file("labels.json", json.dumps(labels, indent=1).encode())
    suffix = job.medium.preview_suffix
    with zipfile.ZipFile(job.staging_directory / "images.zip", "w") as archive:
        for sample_id, rendition in job.render_samples():
            # ZipInfo has a fixed timestamp, which makes the archive reproducible.
            member = zipfile.ZipInfo(sample_id + suffix)
            archive.writestr(member, rendition.encode_preview(suffix))
    job.write_template("README.txt", "readme_cvat.txt")


WRITERS: dict[str, Callable[[ExportJob], None]] = {
    "folder": write_folder_format,
    "label-studio": write_label_studio,
    "cvat": write_cvat,
}


def _create_label_studio_config(choices: list[str]) -> bytes:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Header", value="$sample_id")
    ElementTree.SubElement(
        view, "Image", name="image", value="$image", zoom="true", maxWidth="100%"
    )
    options = {"toName": "image", "choice": "single", "required": "true", "showInline": "true"}
    group = ElementTree.SubElement(view, "Choices", {"name": "label", **options})
    for name in choices:
        if "$" in name:
            # Label Studio expands $word in `value`, so display a homoglyph. It exports `alias`.
            display_name = name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")
            ElementTree.SubElement(group, "Choice", value=display_name, alias=name)
        else:
            ElementTree.SubElement(group, "Choice", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode").encode() + b"\n"


def _require_xml_text(classes: list[str]) -> None:
    for name in classes:
        if _INVALID_XML_CHARACTER.search(name):
            raise InputError(
                f"The class name {name!r} contains a control character that is invalid in XML. Use"
                " another name or the format 'folder'."
            )


def _compute_short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
