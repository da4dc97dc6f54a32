#include "schedule_binding.hpp"

#include <pybind11/stl.h>

#include "fusesim/models/own/schedule_file.hpp"

namespace py = pybind11;

namespace fusesim {

void define_schedule(py::module_& module) {
  py::class_<OwnSchedule>(module, "Schedule")
      .def(py::init<std::string, const std::string&, const Flags&>())
      .def_static("load", &read_schedule)
      .def_property_readonly("name", &OwnSchedule::name)
      .def_property_readonly("op", &OwnSchedule::op)
      .def_property_readonly("ranks", &OwnSchedule::ranks)
      .def_property_readonly("ranks_per_node", &OwnSchedule::ranks_per_node)
      .def_property_readonly("sms", &OwnSchedule::sms)
      .def("size", &OwnSchedule::size)
      .def("save", [](const OwnSchedule& schedule, const std::string& path) { write_schedule(path, schedule); })
      .def("add",
           [](OwnSchedule& schedule, int rank, const std::string& step) { schedule.add(rank, parse_step(step)); })
      .def("scratch",
           [](OwnSchedule& schedule, const std::string& name, int64_t rows, int64_t columns, const std::string& dtype) {
             schedule.scratch(name, rows, columns, dtype.empty() ? std::nullopt : std::optional(parse_dtype(dtype)));
           })
      .def("buffers", [](const OwnSchedule& schedule, int rank) {
        py::dict shapes;
        for (const Buffer& buffer : schedule.buffers(rank))
          shapes[buffer.name.c_str()] = py::make_tuple(buffer.rows, buffer.columns, name_of(buffer.dtype));
        return shapes;
      });
}

}  // namespace fusesim
