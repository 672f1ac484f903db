"""The archive that a release travels in: manifest, content hashes and installer."""
