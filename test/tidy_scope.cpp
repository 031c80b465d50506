// A clang-tidy plug-in. clang-tidy 19 runs its checks over the system headers too, only to discard
// what they find there, and that is most of its time. This leaves them the project's declarations.
#include <clang-tidy/ClangTidyCheck.h>
#include <clang-tidy/ClangTidyModule.h>
#include <clang-tidy/ClangTidyModuleRegistry.h>

#include <vector>

namespace {

using clang::ast_matchers::MatchFinder;

class OwnCodeOnly final : public clang::tidy::ClangTidyCheck {
 public:
  using ClangTidyCheck::ClangTidyCheck;

  void registerMatchers(MatchFinder* finder) override {
    finder->addMatcher(clang::ast_matchers::translationUnitDecl(), this);
  }

  // The unit is matched before anything in it is visited.
  void check(const MatchFinder::MatchResult& result) override {
    std::vector<clang::Decl*> own;
    const clang::SourceManager& sources = *result.SourceManager;
    for (clang::Decl* declaration : result.Context->getTranslationUnitDecl()->decls()) {
      if (!sources.isInSystemHeader(sources.getExpansionLoc(declaration->getLocation()))) {
        own.push_back(declaration);
      }
    }
    result.Context->setTraversalScope(own);
  }
};

class Module final : public clang::tidy::ClangTidyModule {
 public:
  void addCheckFactories(clang::tidy::ClangTidyCheckFactories& factories) override {
    factories.registerCheck<OwnCodeOnly>("ipoib-own-code-only");
  }
};

const clang::tidy::ClangTidyModuleRegistry::Add<Module> registration("ipoib",
                                                                     "Skips system headers");

}  // namespace
