/* Runs a deployed model once, on inputs that are files of raw elements, and describes its outputs.
 *
 *   R=~/jetship/resnet18/current
 *   cc infer.c -I$R/include -L$R/lib -ljetship -Wl,-rpath,$R/lib -o infer
 *   ./infer $R image.bin
 */
#include <jetship.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void describe(const char* role, const jetship_tensor* tensor) {
  printf("%s %s: %s[", role, tensor->name, tensor->dtype);
  for (size_t axis = 0; axis < tensor->rank; ++axis) {
    printf("%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
  }
  printf("]\n");
}

static void print_largest(const jetship_tensor* tensor) {
  const float* values = tensor->data;
  size_t best = 0;
  for (size_t i = 1; i < tensor->bytes / sizeof *values; ++i) {
    if (values[i] > values[best]) best = i;
  }
  printf("  largest: %g at %zu\n", values[best], best);
}

/* Reads one byte more than expected, so that jetship_run notices a file that is too long. */
static void* read_input(const char* path, size_t expected, size_t* bytes) {
  FILE* file = fopen(path, "rb");
  void* data = malloc(expected + 1);
  if (!file || !data) {
    perror(path);
    exit(2);
  }
  *bytes = fread(data, 1, expected + 1, file);
  fclose(file);
  return data;
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: %s RELEASE [INPUT_FILE...]\n", argv[0]);
    return 2;
  }
  jetship_model* model = jetship_load(argv[1], 0);
  if (!model) {
    fprintf(stderr, "%s\n", jetship_last_error());
    return 1;
  }

  size_t count = argc - 2;
  void** inputs = calloc(count + 1, sizeof *inputs);
  size_t* bytes = calloc(count + 1, sizeof *bytes);
  for (size_t i = 0; i < jetship_input_count(model); ++i) {
    const jetship_tensor* input = jetship_input(model, i);
    describe("input", input);
    if (i < count) inputs[i] = read_input(argv[2 + i], input->bytes, &bytes[i]);
  }

  /* An application keeps the model, and repeats only this call. */
  int failed = jetship_run(model, (const void* const*)inputs, bytes, count) != 0;
  if (failed) fprintf(stderr, "%s\n", jetship_last_error());
  for (size_t i = 0; !failed && i < jetship_output_count(model); ++i) {
    const jetship_tensor* output = jetship_output(model, i);
    describe("output", output);
    if (strcmp(output->dtype, "float32") == 0 && output->bytes) print_largest(output);
  }

  for (size_t i = 0; i < count; ++i) free(inputs[i]);
  free(inputs);
  free(bytes);
  jetship_free(model);
  return failed;
}
