# A tag such as v0.2.0 makes a draft release, with the programs, the packages and both images.
# The secrets RELEASE_KEY and RELEASE_CERTIFICATE hold the two files from `drupe release key`.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        what: [programs, arm64, armhf]
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup update stable
      - name: Write the release key
        env:
          KEY: ${{ secrets.RELEASE_KEY }}
          CERTIFICATE: ${{ secrets.RELEASE_CERTIFICATE }}
        run: |
          umask 077
          printf '%s\n' "${KEY:?set the secret RELEASE_KEY}" >release.key
          printf '%s\n' "${CERTIFICATE:?set the secret RELEASE_CERTIFICATE}" >release.pem
      - if: matrix.what == 'programs'
        run: |
          make dist
          dist/x86_64-unknown-linux-musl/drupe release sign dist/*/drupelet --output-file "dist/drupelet-${GITHUB_REF_NAME#v}.release"
          for dir in dist/*/; do tar --create --gzip --file "dist/drupe-$(basename "$dir").tar.gz" --directory "$dir" drupe drupelet; done
          cp release.pem dist
      - if: matrix.what != 'programs'
        # Both images need the same version, of the same form as those that users build.
        run: make image ARCH=${{ matrix.what }} VERSION="$(git log -1 --date=format-local:%Y.%m.%d.%H%M --format=%cd)"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.what }}
          path: |
            dist/*.deb
            dist/*.gz
            dist/*.pem
            dist/*.raucb
            dist/*.release
            dist/*.xz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes -- *
