// Trains a config, and evaluates the model on a file, through the C interface:
//   train_and_evaluate '{"config": "clicks.yaml", "set": ["output=run"]}'
//                      '{"model": "run", "data": ["test.csv"]}'
#include <stdio.h>

#include "engine/c_api/shoal.h"

static ShoalStatus run(const char* command, const char* request) {
  ShoalCall* call = NULL;
  const char* text = NULL;
  ShoalStatus status = shoal_call_start(command, request, &call);
  for (int has_ended = 0; status == SHOAL_OK && !has_ended;) {
    has_ended = shoal_call_wait(call, 1.0);
    status = shoal_call_news(call, &text);
    if (status == SHOAL_OK) fputs(text, stderr);
  }
  if (status == SHOAL_OK) status = shoal_call_result(call, &text);
  if (status == SHOAL_OK) {
    fputs(text, stdout);
  } else {
    fprintf(stderr, "%s\n", shoal_last_error());
  }
  shoal_call_free(call);
  return status;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: train_and_evaluate TRAIN_REQUEST EVAL_REQUEST\n", stderr);
    return SHOAL_BAD_INPUT;
  }
  const ShoalStatus trained = run("train", argv[1]);
  return (int)(trained == SHOAL_OK ? run("eval", argv[2]) : trained);
}
