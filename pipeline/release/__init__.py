"""The steps of a build and a deploy, in order, for one host or many."""
