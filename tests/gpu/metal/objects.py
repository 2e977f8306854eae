"""Stands in for the Objective-C runtime and Foundation. It refuses whatever Cocoa's rules forbid."""

import ctypes
import itertools
import threading

from tests.gpu.metal import shaders

# A message whose name starts with one of these gives the sender an object that it must release.
OWNING = ("alloc", "new", "copy", "mutableCopy")


class Size(ctypes.Structure):
    _fields_ = [(name, ctypes.c_ulong) for name in ("width", "height", "depth")]


def message(selector, *kinds):
    """Makes a method answer a selector. A kind is a class of objects, `int`, `bool` or `Size`."""

    def mark(method):
        method.message = selector, kinds
        return method

    return mark


class NSObject:
    """Whoever makes one owns it."""

    autoreleased = False

    def __init__(self, system):
        self.system, self.references, self.handle = system, 1, next(system.handles)
        system.objects[self.handle] = self

    def __init_subclass__(cls):
        methods = [getattr(cls, name) for name in dir(cls)]
        cls.messages = {method.message[0]: method for method in methods if hasattr(method, "message")}

    @message("retain")
    def retain(self):
        self.references += 1
        return self

    @message("release")
    def release(self):
        self.references -= 1
        if not self.references:
            del self.system.objects[self.handle]
            self.deallocate()

    def autorelease(self):
        assert self.system.pools, f"{type(self).__name__} was autoreleased with no pool, and leaks"
        self.system.pools[-1].members.append(self)
        self.autoreleased = True
        return self

    def deallocate(self):
        pass


class Class(NSObject):
    def __init__(self, system, instances):
        super().__init__(system)
        self.instances = instances

    @message("alloc")
    def alloc(self):
        return self.instances(self.system)

    @message("stringWithCString:encoding:", int, int)
    def string(self, characters, encoding):
        assert self.instances is NSString and encoding == 4
        return NSString(self.system, ctypes.string_at(characters).decode()).autorelease()


class NSAutoreleasePool(NSObject):
    @message("init")
    def init(self):
        self.members = []
        self.system.pools.append(self)
        return self

    @message("drain")
    def drain(self):
        assert self.system.pools[-1:] == [self], "a pool was drained out of order, or on another thread"
        for member in self.system.pools.pop().members:
            assert member.references > 0, f"an autoreleased {type(member).__name__} was also released"
            member.release()
        self.release()


class NSString(NSObject):
    def __init__(self, system, text):
        super().__init__(system)
        self.text, self.characters = text, ctypes.create_string_buffer(text.encode())

    @message("UTF8String")
    def utf8(self):
        return ctypes.addressof(self.characters)


class NSError(NSObject):
    def __init__(self, system, code, text):
        super().__init__(system)
        self.number, self.text = code, text

    @message("code")
    def code(self):
        return self.number

    @message("localizedDescription")
    def description(self):
        return NSString(self.system, self.text).autorelease()


class NSArray(NSObject):
    def __init__(self, system, members):
        super().__init__(system)
        self.members = members

    @message("count")
    def count(self):
        return len(self.members)

    @message("objectAtIndex:", int)
    def member(self, index):
        return self.members[index]

    def deallocate(self):
        for member in self.members:
            member.release()


class Runtime:
    """Answers the messages that reach runtime.cpp. One that it refuses returns nil, and joins `faults`."""

    def __init__(self, classes, copy_all_devices):
        self.objects, self.handles, self.faults = {}, itertools.count(16, 16), []
        self._local, self._copy_all_devices = threading.local(), copy_all_devices
        self._classes = {c.__name__: Class(self, c) for c in (NSAutoreleasePool, NSString, *classes)}
        self.library = library = ctypes.CDLL(shaders.runtime())
        library.standin_word.restype, library.standin_size.restype = ctypes.c_ulong, Size
        library.standin_run.restype = ctypes.c_char_p
        word, text = ctypes.c_ulong, ctypes.c_char_p
        self._hooks = {
            "standin_call": ctypes.CFUNCTYPE(word, text, text)(self._guarded(self._call)),
            "standin_send": ctypes.CFUNCTYPE(word, word, text, word)(self._guarded(self._send)),
        }

    def listen(self):
        for name, hook in self._hooks.items():
            ctypes.c_void_p.in_dll(self.library, name).value = ctypes.cast(hook, ctypes.c_void_p).value

    @property
    def pools(self):
        return vars(self._local).setdefault("pools", [])

    def _guarded(self, answer):
        def guarded(*arguments):
            try:
                result = answer(*arguments)
            except Exception as error:
                self.faults.append(f"{type(error).__name__}: {error}")
                return 0
            return result.handle if isinstance(result, NSObject) else int(result or 0)

        return guarded

    def _call(self, function, name):
        return self._classes[name.decode()] if name else self._copy_all_devices()

    def _object(self, handle, kind=NSObject):
        assert handle in self.objects, f"{handle:#x} is a freed object, or none at all"
        assert isinstance(self.objects[handle], kind), f"expected {kind.__name__}"
        return self.objects[handle]

    def _argument(self, kind, arguments):
        if kind is Size:
            size = self.library.standin_size(arguments)
            return size.width, size.height, size.depth
        word = self.library.standin_word(arguments)
        return word if kind is int else bool(word & 0xFF) if kind is bool else self._object(word, kind)

    def _send(self, handle, selector, arguments):
        if not handle:
            return 0
        receiver, arguments = self._object(handle), ctypes.c_void_p(arguments)
        method = receiver.messages.get(selector.decode())
        assert method, f"{type(receiver).__name__} does not answer {selector.decode()}"
        now = next(self.handles)
        result = method(receiver, *[self._argument(kind, arguments) for kind in method.message[1]])
        if isinstance(result, NSObject) and result.handle > now:
            assert result.autoreleased != selector.decode().startswith(OWNING), "the stand-in breaks the rule"
        return result
