#include "io/formats/arrow/arrow_column.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/util/float16.h>
#include <arrow/visit_type_inline.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <string>
#include <utility>

#include "io/formats/columnar/spelling.h"
#include "io/formats/limits.h"
#include "io/formats/record_source.h"

namespace shoal {
namespace {

using ArrowId = arrow::Type;
using ValueAdder = std::function<int32_t(int64_t)>;

ColumnType TypeOfValues(const arrow::DataType& type) {
  const ArrowId::type id = type.id();
  if (arrow::is_decimal(id)) {
    const bool is_whole = static_cast<const arrow::DecimalType&>(type).scale() <= 0;
    return is_whole ? ColumnType::kOther : ColumnType::kFloat;
  }
  if (arrow::is_floating(id))
    return id == ArrowId::DOUBLE ? ColumnType::kFloat : ColumnType::kFloat32;
  if (arrow::is_time(id) || id == ArrowId::DURATION) return ColumnType::kDuration;
  if (arrow::is_date(id) || id == ArrowId::TIMESTAMP) return ColumnType::kTime;
  const bool is_known = id == ArrowId::NA || id == ArrowId::BOOL || arrow::is_integer(id) ||
                        arrow::is_base_binary_like(id) || arrow::is_binary_view_like(id) ||
                        id == ArrowId::FIXED_SIZE_BINARY;
  return is_known ? ColumnType::kOther : ColumnType::kUnreadable;
}

void AddLeaves(const arrow::DataType& type, ArrowLeaf leaf, std::vector<ArrowLeaf>& leaves) {
  if (type.id() == ArrowId::EXTENSION) {
    AddLeaves(*static_cast<const arrow::ExtensionType&>(type).storage_type(), leaf, leaves);
  } else if (type.id() == ArrowId::DICTIONARY) {
    AddLeaves(*static_cast<const arrow::DictionaryType&>(type).value_type(), leaf, leaves);
  } else if (type.id() == ArrowId::STRUCT) {
    for (int i = 0; i < type.num_fields(); ++i) {
      ArrowLeaf member = leaf;
      member.info.name += Cat(".", type.field(i)->name());
      member.members.push_back(i);
      AddLeaves(*type.field(i)->type(), std::move(member), leaves);
    }
  } else if (arrow::is_list_like(type.id()) || arrow::is_list_view(type.id())) {
    if (std::exchange(leaf.info.is_list, true)) leaf.info.type = ColumnType::kUnreadable;
    AddLeaves(*type.field(0)->type(), leaf, leaves);
  } else {
    if (leaf.info.type != ColumnType::kUnreadable) leaf.info.type = TypeOfValues(type);
    leaves.push_back(std::move(leaf));
  }
}

// `add` takes the index of a value that is not null.
template <typename Add>
ValueAdder UnlessNull(const std::shared_ptr<arrow::Array>& array, Add add) {
  return [array, add](int64_t i) {
    if (array->IsNull(i)) return 0;
    add(i);
    return 1;
  };
}

template <typename T>
ValueAdder AdderOfValues(const T& type, const std::shared_ptr<arrow::Array>& array,
                         TypedValues& to) {
  const auto typed = [&] {
    return static_cast<const typename arrow::TypeTraits<T>::ArrayType*>(array.get());
  };
  const auto as_text = [&](auto spell) {
    to.kind = ValueKind::kText;
    return UnlessNull(array,
                      [&to, from = typed(), spell](int64_t i) { to.AddText(spell(*from, i)); });
  };
  constexpr ArrowId::type kId = T::type_id;
  if constexpr (kId == ArrowId::BOOL || arrow::is_integer(kId) || arrow::is_time(kId) ||
                kId == ArrowId::DURATION) {
    to.kind = kId == ArrowId::BOOL              ? ValueKind::kBoolean
              : arrow::is_unsigned_integer(kId) ? ValueKind::kUnsigned
                                                : ValueKind::kSigned;
    return UnlessNull(array,
                      [&to, from = typed()](int64_t i) { to.integers.push_back(from->Value(i)); });
  } else if constexpr (arrow::is_floating(kId)) {
    to.kind = kId == ArrowId::DOUBLE ? ValueKind::kFloat64 : ValueKind::kFloat32;
    return UnlessNull(array, [&to, from = typed()](int64_t i) {
      if constexpr (kId == ArrowId::HALF_FLOAT) {
        to.reals.push_back(arrow::util::Float16::FromBits(from->Value(i)).ToFloat());
      } else {
        to.reals.push_back(from->Value(i));
      }
    });
  } else if constexpr (arrow::is_decimal(kId)) {
    return as_text([scale = type.scale()](const auto& from, int64_t i) {
      std::string bytes(from.GetView(i));
      std::ranges::reverse(bytes);
      const auto number = arrow::Decimal256::FromBigEndian(
          reinterpret_cast<const uint8_t*>(bytes.data()), T::kByteWidth);
      return SpellDecimal(number.ValueOrDie(), scale);
    });
  } else if constexpr (arrow::is_date(kId)) {
    return as_text([](const auto& from, int64_t i) {
      return SpellDate(from.Value(i) / (kId == ArrowId::DATE64 ? 86'400'000 : 1));
    });
  } else if constexpr (kId == ArrowId::TIMESTAMP) {
    constexpr int64_t kTicksByUnit[] = {1, 1'000, 1'000'000, 1'000'000'000};
    return as_text([ticks = kTicksByUnit[type.unit()]](const auto& from, int64_t i) {
      return SpellTime(from.Value(i), ticks);
    });
  } else if constexpr (arrow::is_base_binary_like(kId) || arrow::is_binary_view_like(kId) ||
                       kId == ArrowId::FIXED_SIZE_BINARY) {
    return as_text([](const auto& from, int64_t i) { return from.GetView(i); });
  } else {
    return [](int64_t) { return 0; };  // All null. The other types are refused when a file opens.
  }
}

template <typename Array, typename Values>
bool CopyNumbers(const arrow::Array& array, Values& to) {
  const auto* from = static_cast<const Array&>(array).raw_values();
  to.insert(to.end(), from, from + array.length());
  return true;
}

template <typename Array>
bool CopyTexts(const arrow::Array& array, TypedValues& to) {
  const auto& texts = static_cast<const Array&>(array);
  const auto* offsets = texts.raw_value_offsets();
  const size_t shift = to.bytes.size() - offsets[0];
  std::transform(offsets + 1, offsets + 1 + texts.length(), Lengthen(to.ends, texts.length()),
                 [shift](size_t end) { return end + shift; });
  to.bytes.append(texts.GetView(0).data(), texts.total_values_length());
  return true;
}

// The quick way for the usual types without nulls. Returns whether it applies.
bool CopyPlainValues(const arrow::Array& array, TypedValues& to) {
  if (array.length() == 0 || array.null_count() > 0) return false;
  switch (array.type_id()) {
    case ArrowId::INT32:
      return CopyNumbers<arrow::Int32Array>(array, to.integers);
    case ArrowId::INT64:
      return CopyNumbers<arrow::Int64Array>(array, to.integers);
    case ArrowId::FLOAT:
      return CopyNumbers<arrow::FloatArray>(array, to.reals);
    case ArrowId::DOUBLE:
      return CopyNumbers<arrow::DoubleArray>(array, to.reals);
    case ArrowId::STRING:
      return CopyTexts<arrow::StringArray>(array, to);
    case ArrowId::LARGE_STRING:
      return CopyTexts<arrow::LargeStringArray>(array, to);
    default:
      return false;
  }
}

// The same for lists of them.
template <typename List>
bool CopyPlainLists(const arrow::Array& array, TypedColumn& to) {
  const auto& lists = static_cast<const List&>(array);
  const int64_t first = lists.value_offset(0);
  const int64_t items = lists.value_offset(lists.length()) - first;
  if (lists.null_count() > 0 || items > kMaxBagLength ||
      !CopyPlainValues(*lists.values()->Slice(first, items), to.values)) {
    return false;
  }
  for (int64_t i = 0; i < lists.length(); ++i) {
    to.counts.push_back(static_cast<int32_t>(lists.value_length(i)));
  }
  return true;
}

}  // namespace

std::vector<ArrowLeaf> ListLeaves(const arrow::Schema& schema) {
  std::vector<ArrowLeaf> leaves;
  for (int i = 0; i < schema.num_fields(); ++i) {
    AddLeaves(*schema.field(i)->type(), {{schema.field(i)->name()}, i}, leaves);
  }
  return leaves;
}

void ArrowColumn::Start(const std::shared_ptr<arrow::Array>& array) {
  add_ = AdderOf(array, 0);
  next_row_ = 0;
}

int64_t ArrowColumn::RowsWithin(int64_t most, int64_t bytes) {
  std::vector<int32_t>& counts = column_.counts;
  TypedValues& values = column_.values;
  const auto end_of_given = counts.begin() + std::exchange(rows_given_, 0);
  values.DropFirst(std::reduce(counts.begin(), end_of_given, size_t{0}));
  counts.erase(counts.begin(), end_of_given);
  size_t held = values.size();
  while (std::ssize(counts) < most &&
         std::cmp_less(held * sizeof(int64_t) + values.bytes.size(), bytes)) {
    held += counts.emplace_back(add_(next_row_++));
  }
  return std::min(most, std::ssize(counts));
}

void ArrowColumn::Append(const std::shared_ptr<arrow::Array>& array) {
  Start(array);
  const ArrowId::type id = array->type_id();
  if (id == ArrowId::LIST && CopyPlainLists<arrow::ListArray>(*array, column_)) return;
  if (id == ArrowId::LARGE_LIST && CopyPlainLists<arrow::LargeListArray>(*array, column_)) return;
  const bool is_copied = CopyPlainValues(*array, column_.values);
  const std::span counts(Lengthen(column_.counts, array->length()), array->length());
  for (int32_t& count : counts) count = is_copied ? 1 : add_(next_row_++);
}

absl::StatusOr<const TypedColumn*> ArrowColumn::Read(int64_t rows) {
  SHOAL_RETURN_IF_ERROR(failure_);
  SHOAL_CHECK(rows_given_ == 0 && rows <= std::ssize(column_.counts));
  rows_given_ = rows;
  return &column_;
}

template <typename List>
ArrowColumn::Adder ArrowColumn::AdderOfList(const std::shared_ptr<arrow::Array>& array,
                                            size_t depth) {
  const auto lists = std::static_pointer_cast<List>(array);
  return [this, lists, add_item = AdderOf(lists->values(), depth)](int64_t i) {
    if (lists->IsNull(i)) return 0;
    const int64_t first = lists->value_offset(i);
    const int64_t length = lists->value_length(i);
    if (length > kMaxBagLength) failure_ = BagTooLong();
    int32_t count = 0;
    for (int64_t k = 0; k < length && failure_.ok(); ++k) count += add_item(first + k);
    return count;
  };
}

ArrowColumn::Adder ArrowColumn::AdderOf(const std::shared_ptr<arrow::Array>& array, size_t depth) {
  TypedValues& to = column_.values;
  switch (array->type_id()) {
    case ArrowId::EXTENSION: {
      const auto& extension = static_cast<const arrow::ExtensionArray&>(*array);
      if (extension.extension_type()->extension_name() != "arrow.uuid") {
        return AdderOf(extension.storage(), depth);
      }
      to.kind = ValueKind::kText;
      const auto ids = std::static_pointer_cast<arrow::FixedSizeBinaryArray>(extension.storage());
      return UnlessNull(ids, [&to, ids](int64_t i) { to.AddText(SpellUuid(ids->GetView(i))); });
    }
    case ArrowId::DICTIONARY: {
      const auto codes = std::static_pointer_cast<arrow::DictionaryArray>(array);
      return [codes, add = AdderOf(codes->dictionary(), depth)](int64_t i) {
        return codes->IsNull(i) ? 0 : add(codes->GetValueIndex(i));
      };
    }
    case ArrowId::STRUCT: {
      const auto& structs = static_cast<const arrow::StructArray&>(*array);
      return [array, add = AdderOf(structs.field(leaf_.members[depth]), depth + 1)](int64_t i) {
        return array->IsNull(i) ? 0 : add(i);
      };
    }
    case ArrowId::LIST:
    case ArrowId::MAP:
      return AdderOfList<arrow::ListArray>(array, depth);
    case ArrowId::LARGE_LIST:
      return AdderOfList<arrow::LargeListArray>(array, depth);
    case ArrowId::FIXED_SIZE_LIST:
      return AdderOfList<arrow::FixedSizeListArray>(array, depth);
    case ArrowId::LIST_VIEW:
      return AdderOfList<arrow::ListViewArray>(array, depth);
    case ArrowId::LARGE_LIST_VIEW:
      return AdderOfList<arrow::LargeListViewArray>(array, depth);
    default:
      return arrow::VisitType(*array->type(), [&]<typename T>(const T& type) -> Adder {
        if constexpr (std::is_same_v<T, arrow::DataType>) {
          return nullptr;  // VisitType has a branch for an id that no type has.
        } else {
          return AdderOfValues(type, array, to);
        }
      });
  }
}

}  // namespace shoal
