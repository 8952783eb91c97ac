#include "recording/read/columns.h"

#include <ranges>

#include "recording/format/histogram.h"

namespace recscope::recording {
namespace {

// Returns the smallest duration that `percent` of the calls do not exceed, or
// nothing if the histogram lacks some of the calls.
Figure percentile(const Totals& totals, uint64_t percent) {
  uint64_t counted = 0;
  for (const uint64_t number : totals.buckets | std::views::values) {
    counted += number;
  }
  if (totals.count == 0 || counted < totals.count) {
    return {};
  }
  const uint64_t rank = ((counted * percent) + 99) / 100;
  uint64_t below = 0;
  for (const auto& [bucket, number] : totals.buckets) {
    below += number;
    if (below >= rank) {
      return std::min(std::max(middleOf(bucket), totals.min_ns), totals.max_ns);
    }
  }
  return {};
}

} // namespace

void CommonText::add(const CommonText& other) {
  if (text.empty()) {
    text = other.text;
  }
  is_disputed = is_disputed || other.is_disputed ||
      (!other.text.empty() && other.text != text);
}

void Totals::add(const Totals& other) {
  has_memory = has_memory || other.has_memory;
  for (const Column& column : kColumns) {
    const auto number = column.number;
    switch (column.sum) {
      case Sum::Total:
      case Sum::Charged:
      case Sum::Held:
        this->*number += other.*number;
        break;
      case Sum::Least:
        this->*number = std::min(this->*number, other.*number);
        break;
      case Sum::Most:
        this->*number = std::max(this->*number, other.*number);
        break;
      case Sum::Agreed:
        (this->*column.text).add(other.*column.text);
        break;
      case Sum::Percentile: // Percentiles come from the buckets below.
        break;
    }
  }
  for (const auto& [bucket, number] : other.buckets) {
    buckets[bucket] += number;
  }
}

Figure figureOf(const Column& column, const Totals& totals) {
  switch (column.sum) {
    case Sum::Total:
      return totals.*column.number;
    case Sum::Charged:
      return totals.*column.number != 0 ? Figure(totals.*column.number)
                                        : Figure();
    case Sum::Held:
      return totals.has_memory ? Figure(totals.*column.number) : Figure();
    case Sum::Least:
    case Sum::Most:
      return totals.count != 0 ? Figure(totals.*column.number) : Figure();
    case Sum::Percentile:
      return percentile(totals, column.percent);
    case Sum::Agreed: {
      const auto& [text, is_disputed] = totals.*column.text;
      return text.empty() || is_disputed ? Figure() : Figure(text);
    }
  }
  return {};
}

} // namespace recscope::recording
