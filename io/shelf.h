// Keeps objects for their next use, where fresh memory would cost more than filling it.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace shoal {

// Copies of a shelf share its objects. Thread-safe.
template <typename T>
class Shelf {
 public:
  // An object as its last user left it, or else a new one. It comes back when it is let go, unless
  // the shelf is gone by then.
  std::shared_ptr<T> Take() const {
    std::unique_lock lock(stock_->mutex);
    std::vector<std::unique_ptr<T>>& spare = stock_->spare;
    if (spare.empty()) {
      spare.reserve(spare.capacity() + 1);  // Giving it back then cannot fail.
      spare.push_back(std::make_unique<T>());
    }
    T* taken = spare.back().release();
    spare.pop_back();
    lock.unlock();
    const auto give_back = [weak_stock = std::weak_ptr(stock_)](T* released) {
      std::unique_ptr<T> owned(released);
      if (const std::shared_ptr<Stock> stock = weak_stock.lock()) {
        const std::lock_guard guard(stock->mutex);
        stock->spare.push_back(std::move(owned));
      }
    };
    return {taken, give_back};
  }

 private:
  struct Stock {
    std::mutex mutex;
    std::vector<std::unique_ptr<T>> spare;
  };

  std::shared_ptr<Stock> stock_ = std::make_shared<Stock>();
};

}  // namespace shoal
