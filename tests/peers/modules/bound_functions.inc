// The functions that test_casters.py calls, for either binding library and
// either C++ interface. casters.h and ndb_casters.h supply the types.

constexpr int kC = 1;
constexpr int kF = 2;

struct Hook {
  Callback callback;
};

struct Body {
  double at[2];
  int16_t id;
};
NDB_RECORD(Body, at, id);

inline Map MapOf(Model& model) { return {model.weights.values.data(), 3}; }

inline Tensor Unowned(Model& model) {
  return ValueOrThrow(Tensor::Wrap(0, ThreeAt(model.weights.values.data())));
}

// A view that has a member which, for all that anybody can tell, is its owner.
inline Offset Unsure(const float* base, int64_t offset, int64_t length) {
  return {
      const_cast<float*>(base), offset, {length}, "x", std::make_shared<int>()};
}

inline Tensor& Kept() {
  static auto* const tensor = new Tensor;
  return *tensor;
}

// The arguments are the library's policies reference_internal and copy.
template <class Internal, class Copy>
void DefineReferenceTests(lib::module_& m, Internal internal, Copy copy) {
  using Floats = Array<const float, Rank<1>, kC>;
  const auto tensor = [](Model& model) -> Tensor& { return model.tensor; };
  const auto weights = [](Model& model) -> Matrix& { return model.weights; };
  lib::class_<Model>(m, "Model")
      .def(lib::init<>())
      .def("weights", weights, internal)
      .def("copied_weights", weights)
      .def(
          "const_weights",
          [](const Model& model) -> const Matrix& { return model.weights; },
          internal)
      .def("map", MapOf, internal)
      .def("plain_map", MapOf)
      .def("copied_map", MapOf, copy)
      .def("shaped",
           [](Model& model) { return Shaped{MapOf(model).data, {3}}; })
      .def("offset",
           [](Model&, Model& other) {
             return Offset{MapOf(other).data, 1, {2}};
           })
      .def("unsure",
           [](Model& model) { return Unsure(MapOf(model).data, 0, 3); })
      .def("unsure_offset",
           [](Model& model) { return Unsure(MapOf(model).data, 1, 2); })
      .def("new_weights", [](Model& model) { return model.weights; })
      .def("unowned", Unowned, internal)
      .def("copied_unowned", Unowned, copy)
      .def("keep", [](Model& model, Tensor x) { model.tensor = std::move(x); })
      .def("tensor", tensor, internal)
      .def("copied_tensor", tensor, copy)
      .def("exported_map",
           [](Model& model) {
             return ndb::ValueOrThrow(Exported(MapOf(model)));
           })
      .def("wrapped_map",
           [](Model& model) { return Tensor::Wrap(MapOf(model)); });
  m.def("keep", [](Tensor x) { Kept() = std::move(x); });
  m.def("forget", [] { Kept() = Tensor(); });
  m.def("copy_of_kept", Kept, copy);
  m.def("cast_of_kept", [] { return lib::cast(Kept()); });

  // Each returns a view of its last argument that owns nothing.
  m.def("same_map", [](int, Map x) { return x; });
  m.def("same_shaped", [](int, Shaped x) { return x; });
  m.def("first_shaped", [](int, std::vector<Shaped> x) { return x[0]; });
  m.def("map_of_array", [](int, Floats x) {
    const Floats taken = std::move(x);
    return Map{const_cast<float*>(taken.data()), 3};
  });
  m.def("shaped_of_array", [](int, Floats x) {
    const Floats taken = std::move(x);
    return Shaped{const_cast<float*>(taken.data()), {3}};
  });

  m.def("offset_of_array",
        [](int, const Floats& x) { return Unsure(x.data() - 1, 1, 3); });
  m.def("of_optional", [](int, std::optional<Floats> x) {
    const Floats taken =
        *std::move(x);  // NOLINT(bugprone-unchecked-optional-access)
    return Unsure(taken.data(), 0, 3);
  });
  m.def("of_many", [](std::vector<Floats> x, size_t index) {
    const std::vector<Floats> taken = std::move(x);
    return Unsure(taken[index].data(), 0, 3);
  });
  m.def("of_either", [](const Floats& a, const Floats& b) {
    return Unsure(a.data(), 0, std::max(a.length(0), b.length(0)));
  });
  m.def("offset_of_model",
        [](Model& model) { return Offset{MapOf(model).data, 1, {2}}; });
  m.def("beside_its_owner", [] {
    const auto owner = std::make_shared<Matrix>();
    return Offset{owner->values.data(), 1, {2}, "x", owner};
  });
  m.def("cast_lists", [](const lib::object& make, int count) {
    for (int i = 0; i < count; ++i) lib::cast<std::vector<Floats>>(make());
  });

  m.def("import_map", [](lib::handle x) { return FromPython<Map>(x.ptr()); });
  m.def("import_shaped",
        [](lib::handle x) { return FromPython<Shaped>(x.ptr()); });
  m.def("import_matrix",
        [](lib::handle x) { return FromPython<Matrix>(x.ptr()); });
  m.def("import_bytes",
        [](lib::handle x) { return FromPython<Bytes>(x.ptr()); });
  m.def("cast_map", [](lib::handle x, const lib::object& during) {
    const Map map = lib::cast<Map>(x);
    during();
    return map.data[0];
  });

  m.def("drop_owner_on_a_thread", [](const lib::object& make) {
    static float values[3];
    Tensor owned = ValueOrThrow(Tensor::Wrap(make(), ThreeAt(values)));
    std::thread([&] { owned = Tensor(); }).join();
  });
  m.def("owned_by", [](const lib::object& owner) {
    static float values[3] = {7};
    return Tensor::Wrap(owner, ThreeAt(values));
  });

  lib::class_<Hook>(m, "Hook", HoldsCallbacks<&Hook::callback>())
      .def(lib::init<>())
      .def("set", [](Hook& hook, Callback f) { hook.callback = std::move(f); })
      .def("get", [](const Hook& hook) { return hook.callback; });
  m.def("share", [](const Hook& from, Hook& to) { to = from; });

  m.def("models_alive", [] { return Model::alive.load(); });

  // Each calls `during` before it reads its argument.
  m.def("first", [](Map x, const lib::object& during) {
    during();
    return x.data[0];
  });
  m.def("first_of_many", [](std::vector<Map> x, const lib::object& during) {
    during();
    return x[0].data[0];
  });
  m.def("read", [](const Map& x) { return x.data[0]; });
  m.def("write", [](Map& x) { x.data[0] = 9; });
  m.def("write_result", [](Result<Map>& x) { x->data[0] = 9; });
  m.def("write_pointer", [](Map* x) { x->data[0] = 9; });
  m.def("write_matrix", [](Matrix& x) { x.values[0] = 9; });
  m.def("write_tensor",
        [](Tensor& x) { *static_cast<float*>(x.view().data) = 9; });
  m.def("write_any_dtype", [](const Array<void, AnyShape, kC>& x) {
    *static_cast<float*>(x.data()) = 9;
  });
}

inline void DefineCasterTests(lib::module_& m) {
  using Points = Array<const float, Shape<-1, 3>, kC>;
  using Floats = Array<const float, Rank<1>>;
  using Doubles = Array<const double, Rank<1>>;
  using Grid = Array<float, Rank<2>>;
  using Plain = Native<Kind::kPlain>;
  using WithoutGil = lib::call_guard<lib::gil_scoped_release>;

  const auto same = [](Tensor tensor) { return tensor; };
  m.def("same", same);
  m.def("same_strict", same, lib::arg("x").noconvert());
  m.def(
      "maybe", [](std::optional<Tensor> x) { return x; },
      lib::arg("x") = lib::none());
  m.def("many", [](std::vector<Tensor> tensors) { return tensors; });
  m.def("null", [] { return Tensor(); });
  m.def("on_device", OnDevice);
  m.def("pending", kMakePending);
  m.def("cast",
        [](const lib::object& x) { return lib::cast(lib::cast<Floats>(x)); });

  m.def("any_shape", [](const Array<const double, AnyShape>& x) { return x; });
  m.def("any_dtype", [](Array<const void, AnyShape, kC> x) { return x; });
  m.def("int8", [](Result<Array<const int8_t, Rank<1>>> x) { return x; });
  m.def("bytes", [](Result<Bytes> x) { return x; });

  const auto points = [](Points x) { return x; };
  m.def("points", points);
  m.def("points_strict", points, lib::arg("x").noconvert());
  m.def("frozen",
        [](const Grid& x) -> Array<const float, Rank<2>> { return x; });
  m.def("show", [](const Points& x, const lib::object& callback) {
    callback(x);
    return x;
  });
  m.def("rewrapped", [](const Floats& x, const lib::object& owner) {
    return Tensor::Wrap(owner, ThreeAt(const_cast<float*>(x.data())));
  });
  m.def("bodies", [](const Array<const Body, Rank<1>>& x) { return x(0).id; });
  m.def("bodies", [](const Points& /*x*/) { return -1; });
  m.def("move_body", [](Result<Array<Body, Rank<1>>> x) {
    ValueOrThrow(std::move(x))(0).at[1] = 9;
  });
  m.def("bfloat16",
        [](const Array<const Bfloat16, Rank<0>>& x) { return x().bits; });
  m.def("transposed", [](const Array<const float, Rank<2>>& x) {
    auto result = ValueOrThrow(
        Array<float, Rank<2>, kF>::Allocate({x.length(1), x.length(0)}));
    for (int64_t i = 0; i < x.length(0); ++i) {
      for (int64_t j = 0; j < x.length(1); ++j) result(j, i) = x(i, j);
    }
    return result;
  });

  const auto increment = [](const Grid& x) {
    for (int64_t i = 0; i < x.length(0); ++i) {
      for (int64_t j = 0; j < x.length(1); ++j) ++x(i, j);
    }
    return PyGILState_Check() != 0;
  };
  m.def("increment", increment);
  m.def("increment_explained", [increment](Result<Grid> x) {
    return increment(ValueOrThrow(std::move(x)));
  });
  m.def(
      "increment_without_gil",
      [increment](Result<Grid> x) {
        return increment(ValueOrThrow(std::move(x)));
      },
      WithoutGil());

  m.def("pick", [](const Doubles& x) { return std::pair("float64", x(0)); });
  m.def("pick", [](const Floats& x) { return std::pair("float32", x(0)); });
  m.def("pick", [](const std::string&) { return std::pair("str", 0); });
  m.def("pick", [](Result<Points> x) {
    return std::pair("points", ValueOrThrow(std::move(x))(0, 0));
  });

  // The tensor is loaded before the argument that rules an overload out.
  m.def("late", [](Tensor x, const std::string&) { return x; });
  m.def("late", [](Tensor x, double) { return x; });
  m.def("late_optional", [](std::optional<Tensor> x, double) { return x; });
  m.def("late_optional", [](const std::string&) {});
  m.def("or_object", [](const Grid&) { return lib::object(lib::none()); });
  m.def("or_object", [](lib::object x) { return x; });

  const auto native = [](Plain x) { return x; };
  m.def("native", native);
  m.def("native_strict", native, lib::arg("x").noconvert());
  m.def("native_mutable", [](Native<Kind::kMutable> x) { return x; });
  m.def(
      "native_private", [](Native<Kind::kPrivate> x) { return x; },
      lib::arg("x").noconvert());
  m.def("native_blocking", [](const Native<Kind::kBlocking>&) {});
  m.def("native_donated", [](Plain x) {
    x.tensor.reset();
    return x;
  });

  using Bound = Native<Kind::kBound>;
  lib::class_<Bound>(m, "Bound").def(lib::init<Tensor>());
}
