from dataclasses import replace

from tests.operator.health.test_failures import WHY, failed


def test_a_release_from_a_namespace_without_the_node_s_record_changes_nothing():
    site = failed()
    own, site.settings = site.settings, replace(site.settings, namespaces=("default",))
    code, said = site.commval("release", "a-1", *WHY)
    site.settings = own
    assert (code, "pass -n ns" in said) == (2, True)
    assert (site.state("a-1"), site.out) == ("failed", ["a-1"])
