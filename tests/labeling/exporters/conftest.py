import numpy as np
import pytest

from pc_osal.clouds.demo import demo_clouds
from pc_osal.data import QueriedBatch, QueriedSample


@pytest.fixture(scope="session")
def make_batch():
    clouds = np.concatenate([demo_clouds(name, 8, 256, 0) for name in ("chair", "table")])

    def create_batch(count=4, classes=("chair", "table"), first=0):
        numbers = range(first, first + count)
        items = [QueriedSample(f"s-{number}", f"secret_{number}.off", 2) for number in numbers]
        return QueriedBatch(list(classes), items, clouds[list(numbers)])

    return create_batch


@pytest.fixture(scope="session")
def adversarial_classes():
    return [
        "</script><script>window.broken = 1</script>",
        '<img src=x onerror="window.broken = 1">',
        "=HYPERLINK(1)",
        "a, \"b\"; 'c' & <!--d",
        "{{ 7 * 7 }} ${x} \\",
        "$sample_id",
        "__proto__",
        "Стул 椅子",
    ]


@pytest.fixture
def open_page(browser, disable_webgl):
    """Yield a function that opens an export's page; fail on script errors or network requests."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 720})
    disable_webgl(context)
    errors, urls = [], []
    context.on("weberror", lambda report: errors.append(report.error))
    context.on("request", lambda request: urls.append(request.url))

    def open_tab(directory):
        page = context.new_page()
        page.goto((directory / "index.html").as_uri())
        return page

    yield open_tab
    context.close()
    assert errors == []
    assert all(url.startswith(("file:", "blob:")) for url in urls)
