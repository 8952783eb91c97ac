#pragma once

#include <unordered_map>

#include "observers/close_ups/arguments.h"
#include "recording/read/close_ups.h"

namespace recscope::observers::close_ups {

/// The tables of the close-up that is being taken. Each function returns the
/// number of a row, which it adds if that is new, or 0 if there is no room.
class Rows {
 public:
  /// Returns the line of the user's code that the calling thread is running.
  uint32_t line();

  /// `of` is the module's class.
  uint32_t layer(uint32_t parent, std::string_view name, std::string_view of);

  /// Finds a layer by its name alone. This is for a module that runs again in a
  /// backward pass, outside the module that first called it.
  uint32_t layerNamed(std::string_view name) const;

  /// Finds or adds an operator's row. `row` must have every field set except
  /// for its text and its figures.
  uint32_t operatorLike(
      recording::CloseUpOperator row,
      std::string_view name,
      const Arguments& arguments);

  bool isFull() const {
    return is_full_;
  }

  recording::CloseUp close_up;

 private:
  template <typename Row, typename Make>
  uint32_t find(std::vector<Row>& table, size_t most, uint64_t key, Make make);
  recording::TextSpan keep(std::string_view text);

  bool is_full_ = false;
  std::unordered_map<uint64_t, uint32_t> numbers_; // By a hash of each row.
  std::unordered_map<uint64_t, uint32_t> layers_by_name_;
  std::unordered_map<uint64_t, recording::TextSpan> texts_;
};

} // namespace recscope::observers::close_ups
