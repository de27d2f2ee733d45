"""Conversion of the agent's figures, charts and other displays into tool results."""

from functools import partial

import nbformat

from tests.support.tool_calls import run_python_call
from wad_magic.testing import python

DISPLAY_120_IMAGES = """\
from PIL import Image
for n in range(120):
    display(Image.new('RGB', (n + 1, 9)))"""
ANIMATE_10_FRAMES = """\
for n in range(10):
    clear_output(wait=True)
    print(n)
    plt.bar(n, 1)
    plt.show()"""
CHART_SETUP = """\
import altair as alt, pandas as pd, plotly.express as px, bokeh.plotting as bk
df = pd.DataFrame({'a': [1], 'b': [2]})
figure = bk.figure(title='Loss')
figure.line([1], [2])"""


def count_outputs(notebook, mime_fragment):
    """Return the number of output MIME types in `notebook` that contain `mime_fragment`."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    mime_types = [mime_type for output in outputs for mime_type in output.get("data", ())]
    return sum(mime_fragment in mime_type for mime_type in mime_types)


def test_oversized_corrupt_or_numerous_images_keep_the_request_valid(kernel, server, state_home):
    run_call = partial(run_python_call, kernel, server)
    kernel.run_checked("import matplotlib.pyplot as plt\nfrom IPython.display import display_png")
    result = run_call("plt.figure(figsize=(90, 3)); plt.plot([1]); plt.show(); 1 / 0")
    assert result.endswith("[image]")
    assert "could not be read" in run_call("display_png(b'\\x89PNG broken', raw=True)")
    assert "112 more images" in run_call(DISPLAY_120_IMAGES)
    assert len(list(state_home.glob("*/plots/*"))) == 122
    assert len(kernel.run_cell("%wad log 2").displays) == 120


def test_closed_figures_are_released_between_calls(kernel, server):
    kernel.run_checked("import gc, matplotlib.pyplot as plt")
    server.script += [
        python("plt.plot([1]);"),
        python("plt.plot([2]); plt.close()"),
        python("gc.collect(); sum(isinstance(value, plt.Figure) for value in gc.get_objects())"),
    ]
    kernel.run_checked("%wad say go\n%wad wait")
    assert server.requests[-1].results == ["0"]


def test_rich_output_is_returned_in_its_final_state(kernel, server):
    run_call = partial(run_python_call, kernel, server)
    kernel.run_checked(
        "import pandas as pd, matplotlib.pyplot as plt\nfrom IPython.display import *"
    )
    result = run_call("display(HTML('<style>b {}</style><p>R &lt; 1</p>'), JSON({'a': 1}))")
    assert result == 'R < 1\n{"a": 1}'
    assert "| x_y |" in run_call("pd.DataFrame({'x_y': [0.123]}).style.format('{:.1%}')")
    assert "30/30" in run_call("from tqdm.auto import tqdm\nfor _ in tqdm(range(30)): pass")
    assert run_call("handle = display('first', display_id=True); handle.update('last')") == "'last'"
    assert run_call(ANIMATE_10_FRAMES) == "9\n[image]"
    kernel.run_checked("%config InlineBackend.figure_formats = ['svg']")
    assert run_call("plt.plot([1]); plt.show()") == "[image]"
    assert run_call("plt.plot([1]); plt.gcf()") == "[image]"


def test_chart_is_rendered_or_described_and_kept_in_the_report(kernel, server, working_directory):
    run_call = partial(run_python_call, kernel, server)
    kernel.run_checked(CHART_SETUP)
    assert run_call("alt.Chart(df).mark_bar().encode(x='a', y='b')") == "[image]"
    for source in ("px.line(df, title='Loss')", "px.line(df, title='Loss').show()"):
        assert "A plotly chart (Loss, index, value, scatter)" in run_call(source), source
    for source in (
        "figure",
        "bk.output_notebook(); bk.show(figure)",
        "bk.reset_output(); bk.output_file('p.html'); bk.show(figure)",
    ):
        assert "A bokeh chart (Loss, Line)" in run_call(source), source
    kernel.run_checked("%wad report r.ipynb")
    report = nbformat.read(working_directory / "r.ipynb", 4)
    nbformat.validate(report)
    assert count_outputs(report, "plotly") == 2
    assert count_outputs(report, "vega") == 1
    assert count_outputs(report, "html") == 3
