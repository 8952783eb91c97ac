#include "observers/close_ups/rows.h"

#include "observers/locator.h"
#include "recording/format/checksum.h"
#include "recording/format/names.h"
#include "recording/write/owners.h"

namespace recscope::observers::close_ups {

using recording::Checksum;

recording::TextSpan Rows::keep(std::string_view text) {
  const auto [entry, is_new] = texts_.try_emplace(Checksum().add(text).value());
  std::vector<char>& all = close_up.text;
  if (is_new && all.size() + text.size() > recording::kCloseUpTextBytes) {
    is_full_ = true;
  } else if (is_new) {
    entry->second = {
        static_cast<uint32_t>(all.size()), static_cast<uint32_t>(text.size())};
    all.insert(all.end(), text.begin(), text.end());
  }
  return entry->second;
}

template <typename Row, typename Make>
uint32_t
Rows::find(std::vector<Row>& table, size_t most, uint64_t key, Make make) {
  if (const auto known = numbers_.find(key); known != numbers_.end()) {
    return known->second;
  }
  is_full_ |= table.size() == most;
  if (is_full_) {
    return 0;
  }
  const Row row = make();
  if (is_full_) {
    return 0;
  }
  table.push_back(row);
  return numbers_[key] = table.size();
}

uint32_t Rows::line() {
  const RecscopeLocator* locator = the_locator;
  const uint64_t place = locator != nullptr ? locator->identify_line() : 0;
  if (place == 0) {
    return 0;
  }
  if (const auto known = numbers_.find(place); known != numbers_.end()) {
    return known->second;
  }
  // A line has a different `place` for each of its instructions, so a new place
  // may belong to a known line.
  struct Asking {
    Rows& rows;
    uint32_t number;
  } asking{*this, 0};
  locator->describe_line(
      [](void* context, const RecscopeFrame* frame) {
        auto& [rows, number] = *static_cast<Asking*>(context);
        const std::string_view file(frame->file.data, frame->file.size);
        const std::string_view name(frame->function.data, frame->function.size);
        const uint64_t key = Checksum().add(file).mix(frame->line).value();
        Rows& of = rows;
        number =
            of.find(of.close_up.lines, recording::kMaxCloseUpLines, key, [&] {
              const auto owner = recording::ownershipOf(file).owner;
              return recording::CloseUpLine{
                  of.keep(
                      recording::cutAtCharacter(
                          file, recording::kMaxNameBytes)),
                  of.keep(
                      recording::cutAtCharacter(
                          name, recording::kMaxNameBytes)),
                  frame->line,
                  owner != recording::Owner::User ? 1U : 0U};
            });
      },
      &asking);
  return numbers_[place] = asking.number;
}

uint32_t
Rows::layer(uint32_t parent, std::string_view name, std::string_view of) {
  const uint64_t hash = Checksum().add(name).value();
  const uint64_t key = Checksum().mix(hash).add(of).mix(parent).value();
  const uint32_t number =
      find(close_up.layers, recording::kMaxCloseUpLayers, key, [&] {
        return recording::CloseUpLayer{
            .parent = parent,
            .line = line(),
            .name =
                keep(recording::cutAtCharacter(name, recording::kMaxNameBytes)),
            .module_class =
                keep(recording::cutAtCharacter(of, recording::kMaxNameBytes))};
      });
  layers_by_name_.emplace(hash, number);
  return number;
}

uint32_t Rows::layerNamed(std::string_view name) const {
  const auto found = layers_by_name_.find(Checksum().add(name).value());
  return found != layers_by_name_.end() ? found->second : 0;
}

uint32_t Rows::operatorLike(
    recording::CloseUpOperator row,
    std::string_view name,
    const Arguments& arguments) {
  const uint64_t key = Checksum()
                           .add(name)
                           .mix(arguments.hash())
                           .mix((uint64_t{row.parent} << 32U) | row.layer)
                           .mix((uint64_t{row.line} << 32U) | row.is_rerun)
                           .mix(static_cast<uint64_t>(row.phase))
                           .mix(row.transfer)
                           .value();
  return find(close_up.operators, recording::kMaxCloseUpOperators, key, [&] {
    row.name = keep(recording::cutAtCharacter(name, recording::kMaxNameBytes));
    row.arguments = keep(arguments.json());
    return row;
  });
}

} // namespace recscope::observers::close_ups
