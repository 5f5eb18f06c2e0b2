"""In the reference, show a default that is a module's constant by its value: `limit=50`, and not `limit=PAGE`."""

from griffe import Attribute, ExprCall, ExprName, Extension, Function, Module


class Constants(Extension):
    def on_attribute_instance(self, *, attr: Attribute, **_: object) -> None:
        attr.value = value_of(attr.value, attr.module)
        attr.labels &= {
            "property"
        }  # The other labels would follow every option and setting, even in a search.

    def on_function_instance(self, *, func: Function, **_: object) -> None:
        for parameter in func.parameters:
            parameter.default = value_of(parameter.default, func.module)


def value_of(default: object, module: Module) -> object:
    found = module.members.get(default.name) if isinstance(default, ExprName) else None
    return found.value if isinstance(found, Attribute) and not isinstance(found.value, ExprCall) else default
