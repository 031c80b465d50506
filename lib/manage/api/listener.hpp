#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <string>
#include <vector>

#include "base/handle.hpp"

namespace ipoib::api {

// A non-blocking Unix socket for its owner and group. It removes the file and folders that it made.
class Listener : Pinned {
 public:
  // `inherited`, if any, is listening on the path already.
  explicit Listener(const std::string& path, FileDescriptor inherited = {});
  int fd() const { return socket_.get(); }

 private:
  class MadeFiles : Pinned {
   public:
    ~MadeFiles();
    void add(const std::filesystem::path& path);

   private:
    struct File {
      std::filesystem::path path;
      dev_t device;
      ino_t inode;
    };
    std::vector<File> files_;
  };

  void make_folders(const std::string& path);

  // Closed last: while it is open, no other file can be given its inode's number.
  FileDescriptor socket_;
  MadeFiles made_;
};

}  // namespace ipoib::api
