from workbench.core.base.figures import listing


def test_a_name_that_is_cut_in_a_list_shows_it():
    names = ["machine_temperature_system_failure", "x" * 30]
    assert listing(names) == f"machine_temperature_system_fa…, {'x' * 30}"
