# Builds Ingot on a Mac, and tests it on Apple's own Metal. A hosted runner's GPU is virtual and has
# no SIMD-group functions, so kernels that use those are compiled here, but not run.
name: macOS

on: [push, pull_request]

permissions:
  contents: read

jobs:
  metal:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Install dependencies
        run: |
          brew install cjson cmocka dlpack ninja xxhash
          python -m pip install -r tests/requirements.txt
          git clone --depth 1 https://github.com/nothings/stb "$RUNNER_TEMP/stb"
          cd "$RUNNER_TEMP/stb"
          cc -O2 -w -x c -DSTB_IMAGE_IMPLEMENTATION -c stb_image.h -o stb_image.o
          ar rcs libstb.a stb_image.o

      - name: Build
        run: |
          cmake -S . -B build -G Ninja -DINGOT_BUILD_TESTS=ON -DINGOT_VULKAN=OFF -DINGOT_OPENCL=OFF \
            -DCMAKE_PREFIX_PATH="$(brew --prefix)" \
            -DCMAKE_INCLUDE_PATH="$RUNNER_TEMP/stb" -DCMAKE_LIBRARY_PATH="$RUNNER_TEMP/stb"
          cmake --build build
          build/ingot devices

      - name: Build for iOS
        run: |
          cmake --preset ios -DCMAKE_PREFIX_PATH="$(brew --prefix)"
          cmake --build --preset ios

      - name: C tests, under Metal's validation layer
        run: ctest --test-dir build --output-on-failure --no-tests=error
        env:
          MTL_DEBUG_LAYER: "1"

      - name: Model tests on Metal
        run: python -m pytest -q -k metal
        env:
          INGOT_TARGETS: metal

      - name: Compile for Apple's GPUs with Apple's compiler
        run: |
          for platform in macos ios; do
            build/ingot compile examples/digits/digits.onnx --target metal --precision f16 \
              --metallib --metal-platform "$platform" -o "$RUNNER_TEMP/$platform.ingot"
          done
