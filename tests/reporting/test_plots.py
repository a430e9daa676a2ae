from pc_osal.reporting import plots


def test_ticks_are_within_the_range_of_a_rate():
    figure = plots.plot_cycle_curves([dict.fromkeys(plots.CURVE_TITLES, 1.0)] * 3, "")
    figure.draw_without_rendering()
    labels = {label.get_text() for label in figure.axes[0].get_yticklabels()} - {""}
    assert max(float(label.removesuffix("%")) for label in labels) == 100
