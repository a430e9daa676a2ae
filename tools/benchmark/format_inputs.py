"""Synthetic files of every shape format that a public library also reads."""

import shutil
import warnings
import zipfile
from pathlib import Path

import numpy as np

_SIZES = ((2, 2048), (3, 5000), (4, 20_000))
"""The subdivisions of a mesh (320 to 5,120 faces), and the points of a cloud."""
_FBX = """; FBX 7.4.0 project file
FBXHeaderExtension: {{\n FBXVersion: 7400\n}}
Objects: {{
 Geometry: 1, "Geometry::g", "Mesh" {{
  Vertices: *{} {{\n a: {}\n }}
  PolygonVertexIndex: *{} {{\n a: {}\n }}
 }}
 Model: 2, "Model::m", "Mesh" {{\n Version: 232\n }}
}}
Connections: {{\n C: "OO",2,0\n C: "OO",1,2\n}}
"""
_STEP = """ISO-10303-21;
HEADER;FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');
FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));ENDSEC;
DATA;#1=APPLICATION_CONTEXT('');#2=PRODUCT_CONTEXT('',#1,'');#3=PRODUCT('a','a','',(#2));
#4=PRODUCT_DEFINITION_FORMATION('','',#3);#5=PRODUCT_DEFINITION_CONTEXT('',#1,'');
#6=PRODUCT_DEFINITION('','',#4,#5);#7=PRODUCT_DEFINITION_SHAPE('','',#6);
#8=(LENGTH_UNIT() NAMED_UNIT(*) SI_UNIT(.MILLI.,.METRE.));
#9=(NAMED_UNIT(*) PLANE_ANGLE_UNIT() SI_UNIT($,.RADIAN.));
#10=(GEOMETRIC_REPRESENTATION_CONTEXT(3) GLOBAL_UNIT_ASSIGNED_CONTEXT((#8,#9))
REPRESENTATION_CONTEXT('',''));
#11=CARTESIAN_POINT('',(0.,0.,0.));#12=AXIS2_PLACEMENT_3D('',#11,$,$);
#13=SPHERICAL_SURFACE('',#12,{0}.);#14=CARTESIAN_POINT('',(0.,0.,-{0}.));#15=VERTEX_POINT('',#14);
#16=VERTEX_LOOP('',#15);#17=FACE_BOUND('',#16,.T.);#18=ADVANCED_FACE('',(#17),#13,.T.);
#19=CLOSED_SHELL('',(#18));#20=MANIFOLD_SOLID_BREP('',#19);
#21=ADVANCED_BREP_SHAPE_REPRESENTATION('',(#20),#10);#22=SHAPE_DEFINITION_REPRESENTATION(#7,#21);
ENDSEC;
END-ISO-10303-21;
"""
_PTX_POSE = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1"


def write_all_formats(directory: Path, count: int) -> None:
    """Write `count` files, in equal numbers for each of 20 formats and each of three sizes."""
    directory.mkdir()
    (source_directory := directory.with_name(f"{directory.name}-originals")).mkdir()
    originals: list[Path] = []
    for subdivisions, point_count in _SIZES:
        if len(originals) < count:
            _write_originals(source_directory / f"a{subdivisions}", subdivisions, point_count)
            originals = sorted(source_directory.iterdir())
    for index in range(count):
        # No reader deduplicates files, so copies take as long to read as distinct shapes.
        original = originals[index % len(originals)]
        shutil.copy(original, directory / f"{index:05}{original.suffix}")


def _write_originals(stem: Path, subdivisions: int, point_count: int) -> None:
    import DracoPy
    import laspy
    import pye57
    import trimesh

    rng = np.random.default_rng(0)
    mesh = trimesh.creation.icosphere(subdivisions)
    mesh.vertices *= rng.uniform(0.9, 1.1, (len(mesh.vertices), 1)) * [2, 1, 0.5]
    points, face_indices = trimesh.sample.sample_surface(mesh, point_count, seed=0)
    for suffix in (".off", ".obj", ".ply", ".stl", ".glb", ".3mf", ".dae"):
        with warnings.catch_warnings(action="ignore"):  # pycollada uses deprecated NumPy features.
            mesh.export(stem.with_suffix(suffix))
    gltf = mesh.scene().export(file_type="gltf", embed_buffers=True)
    stem.with_suffix(".gltf").write_bytes(gltf["model.gltf"])
    stem.with_suffix(".drc").write_bytes(DracoPy.encode(mesh.vertices, mesh.faces))
    corners = np.column_stack([mesh.faces[:, :2], ~mesh.faces[:, 2]])
    fields = [(a.size, ",".join(map(str, a.ravel()))) for a in (mesh.vertices.round(6), corners)]
    stem.with_suffix(".fbx").write_text(_FBX.format(*fields[0], *fields[1]))
    stem.with_suffix(".step").write_text(_STEP.format(2**subdivisions))
    with zipfile.ZipFile(stem.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(stem.with_suffix(".obj"), "model.obj")

    colors, intensities = rng.integers(256, size=(point_count, 3)), rng.random((point_count, 1))
    tables = {".asc": [], ".xyzn": [mesh.face_normals[face_indices]], ".xyzrgb": [colors]}
    for suffix, attributes in tables.items():
        np.savetxt(stem.with_suffix(suffix), np.hstack([points, *attributes]), "%.6g")
    scan, header = np.hstack([points, intensities]), f"{point_count}\n1\n{_PTX_POSE}"
    np.savetxt(stem.with_suffix(".ptx"), scan, "%.6f", header=header, comments="")
    scan.astype("<f4").tofile(stem.with_suffix(".bin"))
    np.save(stem.with_suffix(".npy"), points.astype("<f4"))
    with pye57.E57(str(stem.with_suffix(".e57")), "w") as file:
        file.write_scan_raw({f"cartesian{a}": c for a, c in zip("XYZ", points.T, strict=True)})
    las = laspy.create(point_format=0)
    las.header.scales = [1e-4] * 3
    las.xyz = points
    las.write(stem.with_suffix(".laz"))
