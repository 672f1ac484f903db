import pytest

from pipeline.cache import cache_path


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    """Call it to move to a new cache that holds only the named kinds of the shared one."""
    shared = cache_path()

    def move(*kept):
        cache = tmp_path / f"cache {len(list(tmp_path.glob('cache *')))}"
        cache.mkdir()
        for kind in kept:
            (shared / kind).mkdir(parents=True, exist_ok=True)
            (cache / kind).symlink_to(shared / kind)
        monkeypatch.setenv("JETSHIP_CACHE", str(cache))
        return cache

    return move
