// A libstdc++ older than any that a release can use, so that the real loader gives its real complaint.
void jetship_placeholder(void) {}
