import zipfile

import numpy as np
import pytest
import trimesh

from pc_osal.clouds.formats import catalog
from pc_osal.clouds.ingest import read_clouds
from pc_osal.clouds.reading import read_cloud, read_shapes
from pc_osal.errors import InputError

# An L of area 3, which a fan cannot triangulate from its first vertex.
OUTLINE = [(2, 1, 0), (1, 1, 0), (1, 2, 0), (0, 2, 0), (0, 0, 0), (2, 0, 0)]
COLLADA = """<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><up_axis>Z_UP</up_axis></asset>
<library_effects><effect id="e"><profile_COMMON><technique sid="t"><phong>
<diffuse><color>1 0.2 0 1</color></diffuse></phong></technique></profile_COMMON></effect>
</library_effects>
<library_materials><material id="m"><instance_effect url="#e"/></material></library_materials>
<library_geometries><geometry id="g"><mesh><source id="p">
<float_array id="a" count="18">{coordinates}</float_array>
<technique_common><accessor source="#a" count="6" stride="3"><param name="X" type="float"/>
<param name="Y" type="float"/><param name="Z" type="float"/></accessor></technique_common></source>
<vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
<polylist count="1" material="s"><input semantic="VERTEX" source="#v" offset="0"/>
<vcount>6</vcount><p>0 1 2 3 4 5</p></polylist></mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="s"><node id="n"><instance_geometry url="#g">
<bind_material><technique_common><instance_material symbol="s" target="#m"/></technique_common>
</bind_material></instance_geometry><node id="c"><translate>0 0 5</translate><scale>2 2 2</scale>
<instance_geometry url="#g" name="copy"/></node></node></visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#s"/></scene></COLLADA>
""".format(coordinates=" ".join(map(str, np.ravel(OUTLINE))))
FBX = """; FBX 7.4.0 project file
FBXHeaderExtension: {{
 FBXHeaderVersion: 1003
 FBXVersion: 7400
}}
GlobalSettings: {{
 Version: 1000
 Properties70: {{
  P: "UpAxis", "int", "Integer", "",{up}
  P: "FrontAxis", "int", "Integer", "",{front}
  P: "FrontAxisSign", "int", "Integer", "",{sign}
  P: "CoordAxis", "int", "Integer", "",0
 }}
}}
Objects: {{
 Geometry: 1, "Geometry::g", "Mesh" {{
  Vertices: *18 {{
   a: {coordinates}
  }}
  PolygonVertexIndex: *6 {{
   a: 0,1,2,3,4,-6
  }}
 }}
 Model: 2, "Model::m", "Mesh" {{
  Version: 232
  Properties70: {{
   P: "Lcl Translation", "Lcl Translation", "", "A",0,0,5
  }}
 }}
}}
Connections: {{
 C: "OO",2,0
 C: "OO",1,2
}}
"""
STEP = """ISO-10303-21;
HEADER;
FILE_DESCRIPTION((''),'2;1');
FILE_NAME('','',(''),(''),'','','');
FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));
ENDSEC;
DATA;
#1=APPLICATION_CONTEXT('');
#2=PRODUCT_CONTEXT('',#1,'mechanical');
#3=PRODUCT('ball','ball','',(#2));
#4=PRODUCT_DEFINITION_FORMATION('','',#3);
#5=PRODUCT_DEFINITION_CONTEXT('part definition',#1,'design');
#6=PRODUCT_DEFINITION('design','',#4,#5);
#7=PRODUCT_DEFINITION_SHAPE('','',#6);
#8=(LENGTH_UNIT() NAMED_UNIT(*) SI_UNIT(.MILLI.,.METRE.));
#9=(NAMED_UNIT(*) PLANE_ANGLE_UNIT() SI_UNIT($,.RADIAN.));
#10=(GEOMETRIC_REPRESENTATION_CONTEXT(3) GLOBAL_UNIT_ASSIGNED_CONTEXT((#8,#9))
REPRESENTATION_CONTEXT('',''));
#11=CARTESIAN_POINT('',(0.,0.,100.));
#12=AXIS2_PLACEMENT_3D('',#11,$,$);
#13=SPHERICAL_SURFACE('',#12,10.);
#14=CARTESIAN_POINT('',(0.,0.,90.));
#15=VERTEX_POINT('',#14);
#16=VERTEX_LOOP('',#15);
#17=FACE_BOUND('',#16,.T.);
#18=ADVANCED_FACE('',(#17),#13,.T.);
#19=CLOSED_SHELL('',(#18));
#20=MANIFOLD_SOLID_BREP('',#19);
#21=ADVANCED_BREP_SHAPE_REPRESENTATION('',(#20),#10);
#22=SHAPE_DEFINITION_REPRESENTATION(#7,#21);
ENDSEC;
END-ISO-10303-21;
"""


def test_3mf_item_transforms_are_applied(write_file, compute_area):
    scene = trimesh.Scene(trimesh.creation.box())
    scene.add_geometry(trimesh.creation.box([2, 2, 2]), transform=np.eye(4) + 10 * np.eye(4, k=3))
    (shape,) = read_shapes(write_file("a.3mf", scene.export(file_type="3mf")))
    assert compute_area(shape) == pytest.approx(6 + 24)
    assert (shape.points[:, 0].max(), shape.up_axis) == (11, "z")


def test_3mf_with_an_undefined_object_is_rejected(write_file, tmp_path):
    whole = write_file("whole.3mf", trimesh.creation.box().export(file_type="3mf"))
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "a.3mf", "w") as archive:
        for name in source.namelist():
            item = b'<item objectid="99"/></build>'
            archive.writestr(name, source.read(name).replace(b"</build>", item))
    with pytest.raises(InputError, match="does not define"):
        read_cloud(tmp_path / "a.3mf")


def test_3mf_is_limited_when_unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.3mf", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("3D/3dmodel.model", bytes(10**6))
    monkeypatch.setattr("pc_osal.clouds.formats.archives.MAX_FILE_BYTES", 10**5)
    with pytest.raises(InputError, match="1,000,000 bytes when unpacked"):
        read_cloud(tmp_path / "a.3mf")


def test_collada_instances_keep_their_area_color_and_axis(write_file, compute_area):
    (shape,) = read_shapes(write_file("a.dae", COLLADA))
    assert compute_area(shape) == pytest.approx(3 + 12)
    assert shape.points.max(axis=0).tolist() == [4, 4, 5]
    assert (shape.colors[0].tolist(), shape.up_axis) == ([255, 51, 0], "z")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('url="#g" name', 'url="other.dae#g" name'),
        ('url="#g" name', 'url="#absent" name'),
        ('<instance_geometry url="#g" name', '<instance_node url="other.dae#n" name'),
        ('source="#p"', 'source="#absent"'),
        ("</COLLADA>", ""),
    ],
)
def test_collada_with_a_missing_part_is_rejected(old, new, write_file):
    with pytest.raises(InputError, match=r"missing|damaged"):
        read_cloud(write_file("a.dae", COLLADA.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new"), [('url="#e"', 'url="#absent"'), ('target="#m"', 'target="#absent"')]
)
def test_collada_with_a_missing_material_is_complete(old, new, write_file, compute_area):
    (shape,) = read_shapes(write_file("a.dae", COLLADA.replace(old, new)))
    assert compute_area(shape) == pytest.approx(3 + 12)


@pytest.mark.parametrize(
    ("up", "front", "sign", "corner"), [(1, 2, 1, [2, 2, 5]), (2, 1, -1, [2, 5, 0])]
)
def test_fbx_is_transformed_and_y_up(up, front, sign, corner, write_file, compute_area):
    pytest.importorskip("assimp_py")
    coordinates = ",".join(map(str, np.ravel(OUTLINE)))
    text = FBX.format(up=up, front=front, sign=sign, coordinates=coordinates)
    (shape,) = read_shapes(write_file("a.fbx", text))
    assert compute_area(shape) == pytest.approx(3)
    np.testing.assert_allclose(shape.points.max(axis=0), corner, atol=1e-5)
    assert shape.up_axis == "y"


def test_step_sphere_is_tessellated_in_meters(write_file, compute_area, capfd):
    pytest.importorskip("cascadio")
    (shape,) = read_shapes(write_file("a.STP", STEP))
    np.testing.assert_allclose(np.linalg.norm(shape.points - [0, 0, 0.1], axis=1), 0.01, 1e-4)
    assert compute_area(shape) == pytest.approx(4 * np.pi * 0.01**2, rel=0.01)
    for text, cause in [
        (STEP[:-30], "truncated"),
        (STEP.replace("#1=", "#99=DOCUMENT_FILE('b.stp','',$,#1,'',$);\n#1="), "other files"),
        (STEP.replace("=", "?"), "no surfaces"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_cloud(write_file("a.step", text))
    assert capfd.readouterr() == ("", "")


def test_step_face_without_a_tessellation_is_reported(write_file, tmp_path):
    pytest.importorskip("cascadio")
    second_ball = (
        "#30=SPHERICAL_SURFACE('',#12,5.);#31=CARTESIAN_POINT('',(0.,0.,95.));\n"
        "#32=VERTEX_POINT('',#31);#33=VERTEX_LOOP('',#32);#34=FACE_BOUND('',#33,.T.);\n"
        "#35=ADVANCED_FACE('',(#34),#30,.T.);\n#19="
    )
    text = STEP.replace("#19=", second_ball).replace("(#18)", "(#18,#35)")
    assert read_shapes(write_file("complete.step", text))[0].omission is None
    path = write_file("a.step", text.replace("#30=SPHERICAL", "#30=UNDEFINED"))
    with pytest.warns(UserWarning, match="1 of its 2 faces could not be tessellated"):
        read_cloud(path)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, "a.step")
    for file in path, path, tmp_path / "a.zip":  # The second result is from the cache.
        assert list(read_clouds([file]).omissions) == [str(file)]


@pytest.mark.parametrize("suffix", catalog.EXTRA_MODULES)
def test_missing_extra_is_reported(suffix, write_file, monkeypatch):
    monkeypatch.setattr(catalog, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pc-osal\[formats\]"):
        read_cloud(write_file(f"a{suffix}", "content"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:collada")
@pytest.mark.parametrize("suffix", ["3mf", "dae"])
def test_xml_formats_agree_with_assimp(suffix, write_file):
    assimp = pytest.importorskip("assimp_py")
    ball = trimesh.creation.icosphere(1).apply_scale([1, 2, 3])
    path = write_file(f"a.{suffix}", ball.export(file_type=suffix))
    (mesh,) = assimp.import_file(str(path), assimp.Process_PreTransformVertices).meshes
    expected = np.reshape(mesh.vertices, (-1, 3))[np.reshape(mesh.indices, (-1, 3))]
    (shape,) = read_shapes(path)
    np.testing.assert_allclose(shape.points[shape.triangles], expected, atol=1e-5)
