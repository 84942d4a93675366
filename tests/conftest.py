import os

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, seed, settings

pytest_plugins = ["tests.support.fixtures"]

# A daemon under test must connect only to the servers that the tests start.
for variable in list(os.environ):
    if variable.startswith(("STREAMHMM_", "NOTIFY_SOCKET")):
        del os.environ[variable]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--kills", type=int, default=8, help="number of SIGKILLs in each fault injection test"
    )
    parser.addoption(
        "--example-factor",
        type=int,
        default=1,
        help="multiply max_examples and the timeout of every property test by this factor",
    )
    parser.addoption(
        "--example-seed",
        type=int,
        help="generate the examples of every property test from this seed instead of the default",
    )


def pytest_collection_modifyitems(config, items):
    factor = config.getoption("--example-factor")
    example_seed = config.getoption("--example-seed")
    if factor < 1:
        raise pytest.UsageError(f"--example-factor must be at least 1, but is {factor}")
    property_tests = [item for item in items if is_hypothesis_test(getattr(item, "function", None))]
    # The items of a parametrized test share one function, which must be scaled only once.
    for function in {item.function for item in property_tests}:
        multiply_max_examples(function, factor)
        if example_seed is not None:
            seed(example_seed)(function)
    if factor > 1:
        timeout = float(config.getini("timeout") or 0) * factor
        for item in property_tests:
            item.add_marker(pytest.mark.timeout(timeout))


def multiply_max_examples(function, factor):
    # A profile cannot override a test's own @settings, and Hypothesis rejects a second decorator.
    current = function._hypothesis_internal_use_settings
    scaled = settings(current, max_examples=current.max_examples * factor)
    function._hypothesis_internal_use_settings = scaled


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter.stats.get("skipped"):
        reporter.write_line("\nSkipped tests count as failures when CI is set.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
