#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <fstream>
#include <sstream>

#include "manage/api/client.hpp"
#include "served.hpp"

namespace ipoib::api {
namespace {

namespace fs = std::filesystem;

// A client that does only what it is told, and never waits.
class RawClient {
 public:
  explicit RawClient(const std::string& path, std::string_view bytes = "")
      : socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0)) {
    const sockaddr_un address = socket_address(path);
    EXPECT_EQ(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              0);
    write(bytes);
  }

  void write(std::string_view bytes) {
    EXPECT_EQ(send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), ssize_t(bytes.size()));
  }
  void stop_writing() { shutdown(socket_.get(), SHUT_WR); }

  std::string read() {
    std::string bytes(1 << 20, '\0');
    bytes.resize(std::max<ssize_t>(recv(socket_.get(), bytes.data(), bytes.size(), 0), 0));
    return bytes;
  }

  bool is_closed() const {
    pollfd query{.fd = socket_.get()};
    return poll(&query, 1, 0) > 0;
  }

 private:
  FileDescriptor socket_;
};

std::string status_request() { return encode_request({"status"}); }
std::string rows_request(size_t count) {
  return encode_request({"routes", {std::to_string(count)}});
}
std::string large_request(size_t size) { return encode_request({"large", {std::to_string(size)}}); }

TEST(Protocol, RequestsSurviveTheRoundTrip) {
  const Request request{"explain", {"a\n\"b", ""}};
  EXPECT_EQ(parse_request(encode_request(request)), request);
  EXPECT_EQ(parse_request("{\"command\":\"status\",\"version\":1}\r"), Request{"status"});
}

TEST(Protocol, AnythingElseIsRefused) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "not a request"},
      {"status", "not a request"},
      {"[1e999]", "not a request"},
      {"\"\xff\"", "not a request"},
      {R"({"version":1,"command":7})", "not a request"},
      {R"({"version":2,"command":"a"})", "version 1"},
      {R"({"command":"a"})", "version 1"},
      {R"({"version":1,"command":"a","arguments":"b"})", "list of strings"},
      {R"({"version":1,"command":"a","arguments":[1]})", "list of strings"},
      {std::string(4000, '['), "nested"},
      {std::string(max_request_size + 1, ' '), "longer"}};
  for (const auto& refused : cases) {
    EXPECT_TRUE(mentions(error_of([&] { parse_request(refused.first); }), refused.second));
  }
}

TEST(Protocol, RepliesCarryInvalidUtf8AsReplacements) {
  EXPECT_EQ(parse_reply(encode_result("a\xff")), "a\xef\xbf\xbd");
  EXPECT_EQ(error_of([] { parse_reply(encode_error("{}\xff")); }), "{}\xef\xbf\xbd");
  EXPECT_TRUE(mentions(error_of([] { parse_reply("HTTP/1.1 400"); }), "check --socket"));
}

TEST(Protocol, AListingInPiecesEqualsTheWhole) {
  Json many = Json::array();
  for (size_t i = 0; i < 2 * rows_per_page; ++i)
    many.push_back({{"n", i}, {"via", {"é\n", {{"a", 1}}}}});
  const Json none = Json::array();
  for (const Json& whole : {many, none, Json{{"a", none}, {"b", many}, {"c", none}, {"d", many}}}) {
    ListingEncoder compact(ListingEncoder::Style::compact);
    ListingEncoder indented(ListingEncoder::Style::indented);
    std::string line;
    std::string text;
    std::istringstream reply(encode_result(whole));
    EXPECT_TRUE(parse_listing(reply, [&](const std::string& table, const Json& rows) {
      line += compact.add(table, rows);
      text += indented.add(table, rows);
    }));
    EXPECT_EQ(line + compact.finish(), whole.dump());
    EXPECT_EQ(text + indented.finish(), whole.dump(2, ' ', true));
  }
}

TEST_F(Served, DefaultPathsDependOnTheUser) {
  const std::string roots = "/run/dpdk-ipoib/control.sock";
  EXPECT_EQ(default_socket_path({0, "/run/user/0"}), roots);
  EXPECT_EQ(default_socket_path({7, "/run/user/7"}), "/run/user/7/dpdk-ipoib/control.sock");
  EXPECT_EQ(default_socket_path({7, ""}), "/tmp/dpdk-ipoib-7.sock");

  const User user{geteuid() == 0 ? 7 : geteuid(), folder};
  EXPECT_EQ(socket_search_path(user), std::vector{roots});
  path = default_socket_path(user);
  start();
  ASSERT_EQ(chown(path.c_str(), user.id, -1), 0);
  EXPECT_EQ(socket_search_path(user), (std::vector{path, roots}));
  EXPECT_EQ(socket_search_path({user.id + 1, folder}), std::vector{roots});
}

TEST_F(Served, SocketIsForOwnerAndGroupWhateverTheUmask) {
  for (const mode_t mask : {0, 077}) {
    const mode_t previous = umask(mask);
    start();
    umask(previous);
    EXPECT_EQ(fs::status(path).permissions(), fs::perms(0660));
  }
}

TEST_F(Served, RemovesOnlyWhatItMade) {
  server.reset();
  EXPECT_TRUE(fs::is_empty(folder));
  start();
  fs::remove(path);
  const Server successor(loop, path, {});
  server.reset();
  EXPECT_TRUE(fs::is_socket(path));
}

TEST_F(Served, ReplacesOnlyAStaleSocket) {
  EXPECT_TRUE(mentions(error_of([&] { Server(loop, path, {}); }), "listening"));
  EXPECT_TRUE(fs::is_socket(path));

  const std::string file = folder + "/file";
  std::ofstream(file) << "precious";
  EXPECT_TRUE(mentions(error_of([&] { Server(loop, file, {}); }), "not a socket"));
  EXPECT_EQ(fs::file_size(file), 8);
  EXPECT_TRUE(mentions(error_of([&] { Server(loop, file + "/a/b", {}); }), "--socket"));
  EXPECT_TRUE(mentions(error_of([&] { Server(loop, folder + std::string(99, 'a'), {}); }), "107"));

  const std::string stale = folder + "/stale";
  fs::rename(path, stale);
  server.reset();
  EXPECT_TRUE(mentions(error_of([&] { Client({stale}); }), "no daemon"));
  path = stale;
  start();
  EXPECT_EQ(error_of([&] { Client({stale}); }), "no error");
}

TEST_F(Served, AnswersAndRefuses) {
  const auto call = [&](const Request& request) {
    return serve_during([&] { return Client({folder + "/absent", path}).call(request); });
  };
  EXPECT_EQ(call({"status", {"a"}}).dump(), R"({"command":"status","arguments":["a"]})");
  EXPECT_EQ(error_of([&] { call({"dance"}); }), "no command dance");
  EXPECT_EQ(error_of([&] { call({"large", {"not a number"}}); }), "stoul");
  EXPECT_EQ(call({"large", {"3000000"}}).get<std::string>().size(), 3'000'000);
}

TEST_F(Served, ClientGivesUpOnASilentDaemon) {
  EXPECT_TRUE(mentions(error_of([&] { Client({path}, 10ms).call({"status"}); }), "in time"));
}

TEST_F(Served, TakesARequestInPiecesOrWithoutItsNewline) {
  RawClient client(path, R"({"version":1,)");
  settle();
  client.write(R"("command":"status"})");
  settle();
  EXPECT_EQ(handled, 0);
  client.stop_writing();
  settle();
  EXPECT_TRUE(mentions(client.read(), "result"));
  EXPECT_TRUE(client.is_closed());
}

TEST_F(Served, RefusesAnEndlessRequest) {
  RawClient client(path, std::string(3 * max_request_size, ' '));
  settle();
  EXPECT_TRUE(mentions(client.read(), "longer than"));
  EXPECT_TRUE(client.is_closed());
}

TEST_F(Served, DropsClientsThatRunOutOfTime) {
  const RawClient silent(path, "{");
  const RawClient deaf(path, large_request(1 << 20));
  settle();
  pass(0s);
  pass(Server::request_timeout - 1ms);
  EXPECT_FALSE(silent.is_closed());
  pass(1ms);
  EXPECT_TRUE(silent.is_closed());
  EXPECT_FALSE(deaf.is_closed());
  pass(Server::reply_timeout);
  EXPECT_TRUE(deaf.is_closed());
}

TEST_F(Served, IdleClientsGiveWay) {
  std::vector<RawClient> idle;
  for (size_t i = 0; i < 3 * Server::max_clients; ++i) {
    idle.emplace_back(path);
    pass(1ms);
  }
  RawClient real(path, status_request());
  settle();
  EXPECT_TRUE(mentions(real.read(), "result"));
  EXPECT_EQ(std::ranges::count(idle, false, &RawClient::is_closed), Server::max_clients - 1);
}

TEST_F(Served, UnreadRepliesShareOneLimit) {
  const std::string request = large_request(Server::max_buffered_replies * 6 / 10);
  const RawClient first(path, request);
  settle();
  pass(4s);
  EXPECT_FALSE(first.is_closed());
  const RawClient second(path, request);
  settle();
  EXPECT_TRUE(first.is_closed());
  EXPECT_FALSE(second.is_closed());
}

TEST_F(Served, AFloodIsServedAtTheStatedRate) {
  std::vector<RawClient> flood;
  flood.reserve(120);
  for (int i = 0; i < 120; ++i) flood.emplace_back(path, status_request());
  settle(200);
  EXPECT_EQ(handled, Server::request_burst);
  for (int i = 0; i < 50; ++i) pass(1ms);
  EXPECT_EQ(handled, Server::request_burst + Server::requests_per_second / 20);
  for (int i = 0; i < 100; ++i) pass(10ms);
  EXPECT_EQ(handled, 120);
}

TEST_F(Served, ARoundOfTheLoopAnswersOneRequestAndMakesOneSlice) {
  std::vector<RawClient> clients;
  clients.reserve(20);
  for (int i = 0; i < 20; ++i) clients.emplace_back(path);
  settle(30);
  for (RawClient& client : clients) client.write(rows_request(SIZE_MAX));
  for (int round = 1; round <= 30; ++round) {
    settle(1);
    EXPECT_LE(handled, round);
    EXPECT_LE(slices, handled + round);
  }
  EXPECT_EQ(handled, 20);
}

TEST_F(Served, StuckClientsOfEveryKindHoldNobodyUp) {
  is_done = [] { return false; };
  const std::array requests{std::string("{"), large_request(400'000), rows_request(SIZE_MAX),
                            encode_request({"stream"}), encode_request({"slow"})};
  std::vector<RawClient> stuck;
  for (size_t i = 0; i < 3 * Server::max_clients; ++i) {
    stuck.emplace_back(path, requests.at(i % requests.size()));
    pass(1ms);
  }
  RawClient status(path, status_request());
  settle();
  EXPECT_TRUE(mentions(status.read(), "result"));

  pass(Server::listing_patience);
  RawClient reader(path, rows_request(300));
  settle();
  EXPECT_TRUE(mentions(reader.read(), R"("number":299,)"));
}

TEST_F(Served, AListingIsOneLineThatIsMadeAsItIsRead) {
  RawClient client(path, rows_request(20'000));
  settle(200);
  EXPECT_LT(slices, 40);
  EXPECT_FALSE(loop.run_once(0ms));
  pass(0s);
  pass(1h);
  std::string line;
  serve_until([&] { return (line += client.read()).ends_with('\n'); });
  const Json rows = parse_reply(line);
  ASSERT_EQ(rows.size(), 20'000);
  for (size_t i = 0; i < rows.size(); ++i) ASSERT_EQ(rows[i].at("number"), i);
}

TEST_F(Served, OnlyAListingThatIsNotReadGivesWay) {
  std::vector<RawClient> clients;
  for (size_t i = 0; i < Server::max_listings; ++i) {
    clients.emplace_back(path, rows_request(SIZE_MAX));
    serve_until([&] { return !loop.run_once(0ms); });
  }
  const auto all_but_one_read = [&] {
    for (size_t i = 0; i < Server::max_listings; ++i) {
      if (i != 5) clients[i].read();
    }
    while (loop.run_once(0ms)) continue;
  };
  clients[5].read();
  all_but_one_read();
  RawClient refused(path, rows_request(SIZE_MAX));
  RawClient brief(path, rows_request(1));
  settle();
  EXPECT_TRUE(mentions(refused.read(), "being read already"));
  EXPECT_TRUE(mentions(brief.read(), "number"));

  pass(0s);
  pass(Server::listing_patience);
  all_but_one_read();
  RawClient admitted(path, rows_request(SIZE_MAX));
  settle();
  EXPECT_TRUE(mentions(admitted.read(), "number"));
  EXPECT_TRUE(clients[5].is_closed());
  EXPECT_EQ(std::ranges::count(clients, true, &RawClient::is_closed), 1);
}

TEST_F(Served, ClientGetsAListingInPagesAndNoticesItsEnd) {
  std::vector<size_t> pages;
  const auto list = [&](const Request& request) {
    pages.clear();
    slices = 0;
    return error_of([&] {
      serve_during([&] {
        Client({path}).list(request, [&](const std::string& /*table*/, const Json& rows) {
          pages.push_back(rows.size());
        });
      });
    });
  };
  EXPECT_EQ(list({"routes", {"2050"}}), "no error");
  EXPECT_EQ(pages, (std::vector<size_t>{1024, 1024, 2}));
  EXPECT_EQ(list({"routes", {"0"}}), "no error");
  EXPECT_EQ(pages, std::vector<size_t>{0});
  EXPECT_TRUE(mentions(list({"large", {"1"}}), "check --socket"));
  failing_slice = 1;
  EXPECT_EQ(list({"routes", {"2050"}}), "no more rows");
  failing_slice = 6;
  EXPECT_TRUE(mentions(list({"routes", {"2050"}}), "cut short"));
}

TEST_F(Served, ASuccessorServesThoseWhoWereWaiting) {
  is_done = [] { return false; };
  const RawClient under_way(path, encode_request({"slow"}));
  RawClient waiting(path, encode_request({"slow"}));
  RawClient halfway(path, R"({"version":1,)");
  serve_until([&] { return committed == 1 && handled == 2 && !loop.run_once(0ms); });
  RawClient unaccepted(path, status_request());
  Server::Sockets sockets = server->copy_sockets();
  // The server would remove the file, unlike a process that is replaced.
  fs::rename(path, folder + "/kept");
  server.reset();
  fs::create_directory(folder + "/run");
  fs::rename(folder + "/kept", path);
  EXPECT_TRUE(under_way.is_closed());

  is_done = [] { return true; };
  start(std::move(sockets));
  halfway.write("\"command\":\"status\"}\n");
  serve_until([&] { return waiting.is_closed() && halfway.is_closed() && unaccepted.is_closed(); });
  EXPECT_EQ(waiting.read(), encode_result("made"));
  EXPECT_TRUE(mentions(halfway.read(), "result"));
  EXPECT_TRUE(mentions(unaccepted.read(), "result"));
  server.reset();
  EXPECT_FALSE(fs::exists(path));
}

TEST_F(Served, ASlowCallRepliesOnceItIsDone) {
  is_done = [] { return false; };
  RawClient first(path, encode_request({"slow"}));
  RawClient second(path, encode_request({"slow"}));
  serve_until([&] { return committed == 1 && handled == 2; });
  for (int i = 0; i < 3; ++i) pass(1h);
  RawClient other(path, status_request());
  settle();
  EXPECT_TRUE(mentions(other.read(), "result"));
  EXPECT_FALSE(first.is_closed());
  EXPECT_EQ(first.read(), "");
  EXPECT_EQ(committed, 1);

  is_done = [&] { return committed == 1 ? true : throw Error("too late"); };
  serve_until([&] { return second.is_closed(); });
  EXPECT_EQ(first.read(), encode_result("made"));
  EXPECT_EQ(second.read(), encode_error("too late"));
}

TEST_F(Served, ASlowCallMayKnowItsResultOnlyAtItsEnd) {
  int asked = 0;
  is_done = [&] { return ++asked == 3; };
  outcome = [&] { return asked; };
  EXPECT_EQ(serve_during([&] { return Client({path}).call({"slow"}); }), 3);
}

TEST_F(Served, ASlowCallOutlivesItsClient) {
  int asked = 0;
  is_done = [&] { return ++asked == 10; };
  std::optional<RawClient> client(std::in_place, path, encode_request({"slow"}));
  serve_until([&] { return committed == 1; });
  client.reset();
  settle();
  EXPECT_FALSE(loop.run_once(0ms));
  for (int i = 0; i < 20; ++i) pass(1min);
  EXPECT_EQ(asked, 10);
}

TEST_F(Served, StreamFollowsTheReplyAndEndsWithItsOwner) {
  Client client({path});
  EXPECT_EQ(serve_during([&] { return client.call({"stream"}); }), "streaming");
  pass(0s);
  pass(1h);
  EXPECT_TRUE(streams.at(0)->write("second"));
  streams.clear();
  settle();
  std::string bytes;
  for (std::string more; !(more = client.read_stream()).empty();) bytes += more;
  EXPECT_EQ(bytes, "first second");
}

TEST_F(Served, StuckStreamFillsItsBufferAndIsDropped) {
  const RawClient client(path, encode_request({"stream"}));
  settle();
  const std::string block(Server::max_stream_buffer / 4, 'x');
  int written = 0;
  for (; written < 100 && streams.at(0)->write(block); ++written) settle();
  EXPECT_EQ(written, 4);
  pass(0s);
  EXPECT_TRUE(streams.at(0)->is_open());
  pass(Server::reply_timeout);
  EXPECT_FALSE(streams.at(0)->is_open());
}

TEST_F(Served, StreamsAreFewAndNoticeTheirEnd) {
  std::vector<RawClient> clients;
  for (size_t i = 0; i <= Server::max_streams; ++i) {
    clients.emplace_back(path, encode_request({"stream"}));
    settle();
  }
  EXPECT_TRUE(mentions(clients.back().read(), "streaming already"));
  clients.erase(clients.begin());
  settle();
  EXPECT_FALSE(streams.at(0)->is_open());

  RawClient refused(path, encode_request({"broken-stream"}));
  settle();
  EXPECT_EQ(refused.read(), encode_error("no command broken-stream"));
  EXPECT_FALSE(streams.back()->is_open());

  EXPECT_TRUE(streams.at(1)->write("x"));
  server.reset();
  EXPECT_FALSE(streams.at(1)->write("x"));
}

}  // namespace
}  // namespace ipoib::api
