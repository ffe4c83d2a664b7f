#include "tests/kernels/attention/target_reference.h"

#include <algorithm>
#include <cmath>

namespace shoal {
namespace {

using Activations = std::vector<double>;

// Each layer's input, and then the score.
std::vector<Activations> RunLayers(const TargetTensors& in, Activations input) {
  std::vector<Activations> values = {std::move(input)};
  for (size_t layer = 0; layer < in.weights.size(); ++layer) {
    const Table& weights = in.weights[layer];
    Activations next = in.biases[layer].values;
    for (int64_t i = 0; i < weights.rows; ++i) {
      for (int64_t j = 0; j < weights.cols; ++j) next[i] += weights(i, j) * values[layer][j];
      if (layer + 1 < in.weights.size()) next[i] = std::max(next[i], 0.0);
    }
    values.push_back(std::move(next));
  }
  return values;
}

void AddToken(const TargetTensors& in, int64_t query, int64_t token, double sign,
              TargetReference& reference) {
  TargetTensors& out = reference.results;
  const auto note = [&](const Activations& values) {
    for (const double x : values) reference.largest = std::max(reference.largest, std::abs(x));
  };
  const int64_t dim = in.queries.cols;
  Activations input(4 * dim);
  Activations grad = {0};
  for (int64_t k = 0; k < dim; ++k) {
    const double q = input[k] = in.queries(query, k);
    const double h = input[dim + k] = in.tokens(token, k);
    input[2 * dim + k] = q + sign * h;
    input[3 * dim + k] = q * h;
    grad[0] += in.output(query, k) * h;
  }
  const std::vector<Activations> values = RunLayers(in, input);
  for (size_t layer = in.weights.size(); layer-- > 0;) {
    const Table& weights = in.weights[layer];
    note(grad);
    note(values[layer + 1]);
    Activations earlier(weights.cols);
    for (int64_t i = 0; i < weights.rows; ++i) {
      out.biases[layer](0, i) += grad[i];
      for (int64_t j = 0; j < weights.cols; ++j) {
        out.weights[layer](i, j) += grad[i] * values[layer][j];
        if (layer == 0 || values[layer][j] > 0) earlier[j] += grad[i] * weights(i, j);
      }
    }
    grad = earlier;
  }
  const double score = values.back()[0];
  for (int64_t k = 0; k < dim; ++k) {
    const double of_query = grad[k] + grad[2 * dim + k];
    const double of_token = grad[dim + k] + sign * grad[2 * dim + k];
    note({of_query, of_token, grad[3 * dim + k]});
    out.output(query, k) += score * in.tokens(token, k);
    out.queries(query, k) += of_query + grad[3 * dim + k] * in.tokens(token, k);
    out.tokens(token, k) +=
        of_token + grad[3 * dim + k] * in.queries(query, k) + score * in.output(query, k);
  }
}

}  // namespace

TargetReference ReferenceTargetAttention(const TargetCase& in, double sign) {
  TargetReference reference = {in.values};
  TargetTensors& out = reference.results;
  for (Table* table : {&out.output, &out.queries, &out.tokens}) std::ranges::fill(table->values, 0);
  for (Table& table : out.weights) std::ranges::fill(table.values, 0);
  for (Table& table : out.biases) std::ranges::fill(table.values, 0);
  for (int64_t query = 0; query < in.values.queries.rows; ++query) {
    const int64_t history = query / in.queries_each;
    for (int64_t token = in.offsets[history]; token < in.offsets[history + 1]; ++token) {
      AddToken(in.values, query, token, sign, reference);
    }
  }
  return reference;
}

}  // namespace shoal
