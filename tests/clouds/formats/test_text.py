import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pc_osal.clouds.reading import read_cloud, read_shapes
from pc_osal.errors import InputError

# (preamble, row template). `i` is the row index; `X`, `Y` and `Z` have decimal commas.
LAYOUTS = {
    "spaces": ("", "{x} {y} {z}\n"),
    "aligned": ("", "  {x:12.6f}{y:12.6f}{z:12.6f} \n"),
    "commas": ("", "{x},{y},{z}\n"),
    "commas and spaces": ("", "{x}, {y}, {z}\n"),
    "trailing separator": ("", "{x};{y};{z};\n"),
    "tabs": ("", "{x}\t{y}\t{z}\n"),
    "runs of tabs": ("", "{x}\t\t{y}\t\t{z}\n"),
    "exponents": ("", "{x:+.8E} {y:+.8E} {z:+.8E}\n"),
    "windows": ("\ufeffx,y,z\r\n", "{x},{y},{z}\r\n"),
    "old mac": ("", "{x} {y} {z}\r"),
    "quoted": ('"x","y","z"\n', '"{x}","{y}","{z}"\n'),
    "decimal commas": ("X;Y;Z\n", "{X};{Y};{Z}\n"),
    "decimal commas and spaces": ("", "{X} {Y} {Z}\n"),
    "quoted decimal commas": ("x,y,z\n", '"{X}","{Y}","{Z}"\n'),
    "extra columns": ("", "{x} {y} {z} 255 0 0 ground\n"),
    "comments": ("# scan 1 2 3\n// unit m\n", "{x} {y} {z} # seen\n# next\n\n"),
    "title": ("Scan of a chair,,\n,,\nx,y,z\n", "{x},{y},{z}\n,,\n"),
    "title of three words": ("My first scan\n", "{x} {y} {z}\n"),
    "title with numbers": ("Date 2024 01 02\n", "{x} {y} {z}\n"),
    "header in a comment": ("//Z,X,Y,Intensity\n", "{z},{x},{y},7\n"),
    "sentence in a comment": ("# Points x y z\n", "{x} {y} {z} 0 0 1\n"),
    "units": ("Time (s) X [m] Y [m] Z [m]\n", "0.5 {x} {y} {z}\n"),
    "normals first": ("nx,ny,nz,px,py,pz\n", "0,0,1,{x},{y},{z}\n"),
    "survey": ("Point,Northing,Easting,Elevation\n", "P{i},{y},{x},{z}\n"),
    "paraview": ('"Heat","Points:0","Points:1","Points:2"\n', "3,{x},{y},{z}\n"),
    "pandas": (",x,y,z\n", "{i},{x},{y},{z}\n"),
    "pandas without names": (",0,1,2\n", "{i},{x},{y},{z}\n"),
    "pandas without names or index": ("0,1,2\n", "{x},{y},{z}\n"),
    "r": ('"x" "y" "z"\n', '"{i}" {x} {y} {z}\n'),
    "numbered rows": ("", "{i} {x} {y} {z}\n"),
    "count": ("50\n", "{x} {y} {z} -1024 9 9 9\n"),
    "atoms": ("50\nsome molecule\n", "C {x} {y} {z}\n"),
    "repeated header": ("x,y,z\n", "{x},{y},{z}\nx,y,z\n"),
}


def format_points(points, layout):
    preamble, row = LAYOUTS[layout]
    rows = []
    for i, point in enumerate(points.tolist()):
        commas = [str(value).replace(".", ",") for value in point]
        rows.append(row.format(i=i, **dict(zip("xyzXYZ", point + commas, strict=True))))
    return preamble + "".join(rows)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("last_line_break", [True, False])
def test_layouts_give_the_same_points(layout, last_line_break, points, write_file):
    text = format_points(points, layout)
    (shape,) = read_shapes(write_file("a.TXT", text if last_line_break else text.rstrip()))
    np.testing.assert_array_equal(shape.points, points)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    table=arrays(float, st.tuples(st.integers(1, 30), st.just(3)), elements=st.floats(-1e9, 1e9)),
    layout=st.sampled_from(["spaces", "commas", "windows", "decimal commas", "title", "pandas"]),
)
def test_arbitrary_floats_round_trip(table, layout, write_file):
    np.testing.assert_array_equal(
        read_shapes(write_file("a.csv", format_points(table, layout)))[0].points, table
    )


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encodings_give_the_same_points(encoding, points, write_file):
    data = ("Größe\n" + format_points(points, "tabs")).encode(encoding)
    np.testing.assert_array_equal(read_shapes(write_file("a.txt", data))[0].points, points)


def test_missing_cells_are_nan(write_file):
    (shape,) = read_shapes(
        write_file("a.csv", "x,y,z\n1,,3\n1,2,3\nNA,2,3\n4,5,nan\n4,5,6\n7,8,9\n")
    )
    assert np.isnan(shape.points).any(axis=1).tolist() == [True, False, True, True, False, False]


def test_pts_scans_are_concatenated(points, format_rows, write_file):
    text = f"20\n{format_rows(points[:20])}30\n{format_rows(points[20:])}"
    np.testing.assert_array_equal(read_shapes(write_file("a.pts", text))[0].points, points)
    with pytest.raises(InputError, match="declares 50 points but holds 49"):
        read_cloud(write_file("a.pts", text[: text.rindex("\n", 0, -1) + 1]))


def test_truncation_in_the_last_row_is_rejected(points, format_rows, write_file):
    text = format_rows(np.hstack([points, points]))
    for length in range(text.rindex("\n", 0, -1) + 2, len(text) - 1):
        with pytest.raises(InputError, match="truncated"):
            read_cloud(write_file("a.xyz", text[:length]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("chair\ntable\n", "no rows of three or more numbers"),
        ("1 2\n3 4\n", "no rows of three or more numbers"),
        ("1 2 3\n4 five 6\n7 8 9\n", "'five' on line 2"),
        ("#VALUE!,2,3\n4,5,6\n7,8,9\n", "'#VALUE!' on line 1"),
        ("(1),(2),(3)\n4,5,6\n7,8,9\n", r"'\(1\)' on line 1"),
        ("1,2,3\n4 5 6\n7 8 9\n", "no x, y and z on line 1"),
        ("1 2 3\n4 5\n7 8 9\n", "no x, y and z on line 2"),
        ("1.5 2.5 3.5\n1,234 5.5 6.5\n", "mixes '1,234' on line 2 with '1.5' on line 1"),
        ("1;2;3\n1.234,5;5;6\n", "'1.234,5' on line 2"),
        ("x,y,z\n1,5,2,5,3,5\n4,5,5,5,6,5\n", "decimal marks"),
        ("id,width,depth,mass\n7,2,3,4\n3,5,6,7\n", "does not name x, y and z"),
        ("x,y,intensity\n7,2,3\n3,5,6\n", "does not name x, y and z"),
        ("GPS Time X Y Z\n9 7 2 3\n4 3 5 6\n", "does not name x, y and z"),
        (("0.5 " * 100 + "\n") * 3, "one point on each row"),
        ("1000000000\n1 2 3\n", "more than the limit"),
    ],
)
def test_invalid_text_reports_the_cause(text, cause, write_file):
    with pytest.raises(InputError, match=f"a.csv: .*{cause}"):
        read_cloud(write_file("a.csv", text))
