#include "cli/request.h"

#include <strings.h>

#include "cli/report.h"

namespace aliquot {
namespace {

template <class T>
using Parse = T (*)(std::string_view);

template <class T>
struct Setting {
  std::optional<std::string> gpu;
  std::optional<T> value;
};

template <class T>
Setting<T> parse_setting(const char* flag, const std::string& text, Parse<T> parse) try {
  const size_t equals = text.find('=');
  Setting<T> setting;
  if (equals != std::string::npos) setting.gpu = text.substr(0, equals);
  const std::string value = text.substr(setting.gpu ? equals + 1 : 0);
  if (strcasecmp(value.c_str(), "none") != 0) setting.value = parse(value);
  return setting;
} catch (const std::runtime_error& error) {
  refuse("{}: {}", flag, error.what());
}

template <class T>
PerGpu<T> limit_from(const char* flag, const std::vector<std::string>& texts, Parse<T> parse,
                     const Cards& all, const Cards& chosen) {
  std::map<std::string, std::optional<T>> values;  // under the empty name for all GPUs
  for (const std::string& text : texts) {
    const Setting<T> setting = parse_setting(flag, text, parse);
    const std::string uuid = setting.gpu ? find_card(all, *setting.gpu).uuid : "";
    if (setting.gpu && !contains(uuids_of(chosen), uuid))
      refuse("{} {}: that GPU is not one of the job's", flag, text);
    if (values.try_emplace(uuid, setting.value).first->second != setting.value) {
      refuse("{} is given twice with different values", flag);
    }
  }
  PerGpu<T> limit;
  if (const auto general = values.extract("")) limit.all = general.mapped();
  limit.exceptions = std::move(values);
  return limit;
}

std::optional<Bytes> quota_on(const Limits& limits, const Card& card) {
  const std::optional<MemorySize> size =
      limits.allows(card.uuid) ? limits.memory.on(card.uuid) : std::nullopt;
  if (!size || (size->bytes == 0 && !card.memory)) return std::nullopt;
  return to_bytes(size->of(card.memory ? card.memory->total : 0));
}

Bytes booked_on(const Card& card, const std::vector<Share>& shares) {
  Bytes sum = 0;
  for (const Share& share : shares) sum += quota_on(share.limits, card).value_or(0);
  return sum;
}

// Quotas count too, or jobs that start together would all pick one card before any has allocated.
Bytes room_on(const Card& card, const std::vector<Share>& running) {
  return card.memory ? std::min(card.memory->free, card.memory->total - booked_on(card, running)) : 0;
}

std::string describe(std::optional<MemorySize> size) { return size ? to_string(*size) : "none"; }
std::string describe(std::optional<double> percent) { return percent ? format_percent(*percent) : "none"; }

}  // namespace

void check_values(const LimitFlags& flags) {
  for (const std::string& text : flags.memory) parse_setting<MemorySize>("--memory", text, parse_memory_size);
  for (const std::string& text : flags.compute) parse_setting<double>("--compute", text, parse_percent);
  if (flags.gpus && split(*flags.gpus, ", ").empty())
    refuse("--gpus: give indexes or UUIDs with commas between, or auto");
}

Cards choose_cards(const LimitFlags& flags, const Cards& all, const Cards& usable,
                   const std::vector<Share>& running) {
  if (!flags.gpus) return usable;
  if (*flags.gpus == "auto") {
    return {*std::ranges::max_element(usable, {}, [&](const Card& card) { return room_on(card, running); })};
  }
  Cards chosen;
  for (const std::string& name : split(*flags.gpus, ", ")) {
    const Card& card = find_card(all, name);
    if (card.is_in_mig_mode)
      refuse("--gpus: GPU {} is in MIG mode, and Aliquot shares whole GPUs only", card.index);
    if (!contains(uuids_of(usable), card.uuid)) {
      refuse(
          "--gpus: GPU {} is not among yours; the flag only narrows CUDA_VISIBLE_DEVICES and the share's "
          "GPUs",
          card.index);
    }
    if (!contains(uuids_of(chosen), card.uuid)) chosen.push_back(card);
  }
  return chosen;
}

Limits limits_from(const LimitFlags& flags, const Cards& all, const Cards& chosen) {
  Limits limits;
  limits.memory = limit_from<MemorySize>("--memory", flags.memory, parse_memory_size, all, chosen);
  limits.compute = limit_from<double>("--compute", flags.compute, parse_percent, all, chosen);
  if (chosen.size() < all.size()) limits.gpus = uuids_of(chosen);
  return limits;
}

void check_agreement(const LimitFlags& flags, const Limits& asked, const Share& share, const Cards& all) {
  const auto differs = [&](const char* flag, const Card& card, const std::string& has,
                           const std::string& wanted) {
    refuse(
        "the share '{}' is running with {} {} on GPU {}, not {}; leave the flag out to join it, or use "
        "another name",
        share.folder.filename().string(), flag, has, card.index, wanted);
  };
  for (const Card& card : all) {
    if (!asked.allows(card.uuid)) continue;
    const auto memory = share.limits.memory.on(card.uuid), asked_memory = asked.memory.on(card.uuid);
    if (!flags.memory.empty() && memory != asked_memory)
      differs("--memory", card, describe(memory), describe(asked_memory));
    const auto compute = share.limits.compute.on(card.uuid), asked_compute = asked.compute.on(card.uuid);
    if (!flags.compute.empty() && compute.value_or(100) != asked_compute.value_or(100)) {
      differs("--compute", card, describe(compute), describe(asked_compute));
    }
  }
}

void warn_if_overbooked(const Limits& limits, const Cards& chosen, const std::vector<Share>& others) {
  for (const Card& card : chosen) {
    const std::optional<Bytes> quota = quota_on(limits, card);
    const Bytes booked = quota.value_or(0) + booked_on(card, others);
    if (!quota || !card.memory || booked <= card.memory->total) continue;
    warn(
        "the quotas on GPU {} add up to {}, and it has {}, so a job may find it full before reaching its "
        "quota",
        card.index, format_bytes(booked), format_bytes(card.memory->total));
  }
}

void warn_if_looser(const Limits& limits, const Cards& chosen, const Share& enclosing) {
  const auto is_looser = [&](const Card& card) {
    return quota_on(limits, card).value_or(0) > quota_on(enclosing.limits, card).value_or(kMostBytes) ||
           limits.compute.on(card.uuid).value_or(0) > enclosing.limits.compute.on(card.uuid).value_or(100);
  };
  if (std::ranges::any_of(chosen, is_looser)) {
    warn("this runs inside the share '{}', whose tighter limits still hold",
         enclosing.folder.filename().string());
  }
}

}  // namespace aliquot
