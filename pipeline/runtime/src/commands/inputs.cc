#include "commands/inputs.h"

#include "core/npy.h"

namespace jetship {

Inputs Inputs::from_files(const Manifest& manifest, const std::vector<std::string>& paths, const char* code) {
  Inputs inputs;
  for (size_t i = 0; i < paths.size(); ++i) {
    const TensorSpec& spec = manifest.inputs[i];
    const Array& array = inputs.arrays.emplace_back(read_npy(paths[i], code));
    if (array.dtype == spec.dtype && array.shape == spec.shape) continue;
    fail(code, "input '", spec.name, "' must be ", describe(spec.dtype, spec.shape), ", but ", paths[i],
         " holds ", describe(array.dtype, array.shape),
         array.shape == spec.shape ? text("; convert it with .astype('", spec.dtype, "')") : "");
  }
  return inputs;
}

Inputs Inputs::from_sample(const Manifest& manifest, size_t sample) {
  if (sample >= manifest.samples.size()) fail("bad-release", "the release has no smoke samples");
  std::vector<std::string> paths;
  for (const std::string& file : manifest.samples[sample].inputs) paths.push_back(manifest.path(file));
  return from_files(manifest, paths, "bad-release");
}

std::vector<const void*> Inputs::pointers() const {
  std::vector<const void*> pointers;
  for (const Array& array : arrays) pointers.push_back(array.bytes.data());
  return pointers;
}

}  // namespace jetship
