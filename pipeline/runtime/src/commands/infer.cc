#include <sys/stat.h>

#include <cstring>

#include "commands/commands.h"
#include "commands/inputs.h"
#include "core/npy.h"

namespace jetship {
namespace {

std::string list_inputs(const Manifest& manifest) {
  std::string list;
  for (const TensorSpec& input : manifest.inputs) {
    list += text(list.empty() ? "" : ", ", "'", input.name, "' ", describe(input.dtype, input.shape));
  }
  return "the model takes " + (list.empty() ? "no inputs" : list);
}

// Both a name and a path may hold '=', so the longest name that fits is the one meant.
std::vector<std::string> input_paths(const Manifest& manifest, const std::vector<std::string>& given) {
  const std::vector<TensorSpec>& inputs = manifest.inputs;
  std::vector<std::string> paths(inputs.size());
  for (const std::string& pair : given) {
    const TensorSpec* meant = nullptr;
    for (const TensorSpec& input : inputs) {
      if (pair.starts_with(input.name + "=") && (!meant || input.name.size() > meant->name.size()))
        meant = &input;
    }
    if (!meant)
      fail("bad-input", "--input ", pair, " is not NAME=FILE for an input; ", list_inputs(manifest));
    std::string& path = paths[meant - inputs.data()];
    if (!path.empty()) fail("bad-input", "input '", meant->name, "' is given more than once");
    path = pair.substr(meant->name.size() + 1);
  }
  for (size_t i = 0; i < paths.size(); ++i) {
    if (paths[i].empty())
      fail("bad-input", "--input ", inputs[i].name, "=FILE is missing; ", list_inputs(manifest));
  }
  return paths;
}

void make_folders(const std::string& folder) {
  for (size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    if (mkdir(folder.substr(0, end).c_str(), 0777) != 0 && errno != EEXIST && end == std::string::npos) {
      fail("bad-input", "cannot create the folder ", folder, ": ", std::strerror(errno));
    }
  }
}

}  // namespace

void infer(const std::string& release, const Options& options, JsonObject&) {
  Manifest manifest = Manifest::read(release);
  Inputs inputs = Inputs::from_files(manifest, input_paths(manifest, options.all("--input")), "bad-input");
  std::string folder = options.required("--out");
  Model model(manifest, options.threads());
  make_folders(folder);
  model.load();
  const std::vector<Array>& outputs = model.run(inputs.pointers());
  for (size_t i = 0; i < outputs.size(); ++i) {
    write_npy(text(folder, "/", i, ".npy"), outputs[i].dtype, outputs[i].shape, outputs[i].bytes.data());
  }
}

}  // namespace jetship
