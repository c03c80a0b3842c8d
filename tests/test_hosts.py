import jax
import pytest

from var_jax.data.pipeline import batches, epochs


@pytest.mark.parametrize("count", [2, 4])
def test_hosts_read_disjoint_shares_of_the_batches_of_one_host(count, monkeypatch):
    def read(host, hosts):
        monkeypatch.setattr(jax, "process_index", lambda: host)
        monkeypatch.setattr(jax, "process_count", lambda: hosts)
        touched = []
        examples = epochs(range(10), seed=0).map(lambda example: touched.append(example) or example)
        found = list(batches(examples, list, batch_size=7, steps=range(2, 6)))
        assert len(touched) == sum(map(len, found))
        return found

    shares = [read(host, count) for host in range(count)]
    for whole, *parts in zip(read(0, 1), *shares, strict=True):
        assert parts == [whole[host::count] for host in range(count)]
