# Builds the examples as a project of your own would. It takes the installed Shoal, or with
# -DSHOAL_URL=... builds one from that git repository.
cmake_minimum_required(VERSION 3.25)
project(ShoalExamples LANGUAGES C CXX)

if(SHOAL_URL)
  include(FetchContent)
  FetchContent_Declare(Shoal GIT_REPOSITORY ${SHOAL_URL} GIT_TAG main)
  FetchContent_MakeAvailable(Shoal)
else()
  find_package(Shoal 0.1 REQUIRED)
endif()

add_executable(embed_tables embed_tables.cc)
target_link_libraries(embed_tables PRIVATE Shoal::sharding)

add_executable(rank_items rank_items.cc)
target_link_libraries(rank_items PRIVATE Shoal::engine)

add_executable(train_and_evaluate train_and_evaluate.c)
target_link_libraries(train_and_evaluate PRIVATE Shoal::c)
