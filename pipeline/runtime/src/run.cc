// The commands live in libjetship.so, so that a release carries the runtime only once.
extern "C" int jetship_command(int count, char** arguments);

int main(int count, char** arguments) { return jetship_command(count, arguments); }
